"""`shell`, typed into under tmux."""

import shlex
import subprocess
import sys

import pytest

from tests.support.boxes import run
from tests.support.daemon import wait_for


class Pane:
    def __init__(self, socket, env):
        self._tmux, self._env = ["tmux", "-f", "/dev/null", "-S", str(socket)], env

    def __call__(self, *words):
        return subprocess.check_output([*self._tmux, *words], env=self._env, text=True)

    def type(self, *keys, until):
        for key in keys:
            self("send-keys", key)
        return wait_for(lambda: until in (screen := self("capture-pane", "-pJ")) and screen)


@pytest.fixture
def pane(daemon, tmp_path_factory):
    pane = Pane(tmp_path_factory.mktemp("t") / "s", daemon.env)
    pane("new-session", "-d", "-x", "100", "-y", "30", "PS1='host> ' sh")
    yield pane
    pane("kill-server")


def test_an_editor_ctrl_c_a_resize_and_coming_back(pane, box):
    shell = f"{shlex.quote(sys.executable)} -m sandboxd shell {box.name} -t main"
    pane.type(shell, "Enter", until="sandbox@sandbox:/workspace$")
    pane.type("echo $((20+22)); sleep 999", "Enter", until="42")
    wait_for(lambda: box.exec("pgrep -x sleep").exit_code == 0)
    pane.type("C-c", "echo code $?", "Enter", until="code 130")
    pane("resize-window", "-x", "90", "-y", "25")
    wait_for(lambda: (box.terminals()[0].cols, box.terminals()[0].rows) == (90, 25))
    pane.type("nano note", "Enter", until="GNU nano")
    pane.type("~/typed", until="~/typed")
    pane.type("\r~", ".", until="Detached. To go back")  # as over a slow link
    pane.type(shell, "Enter", until="GNU nano")
    pane.type("C-o", until="Write to File")
    pane.type("Enter", until="Wrote")
    pane.type("C-x", until="code 130")
    pane.type("exit 9", "Enter", until="\nexit\nhost>")
    pane.type("echo left with $?", "Enter", until="left with 9")
    assert run(box, "cat note").strip() == "~/typed"


def test_it_needs_a_terminal(cli, small):
    assert b"use `sandboxd exec`" in cli("shell", small.name, code=125).stderr
