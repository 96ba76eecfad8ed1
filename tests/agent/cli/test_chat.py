"""`sandbox-agent chat`, on a real terminal and through pipes."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import pytest

from sandbox_agent import Conversations
from sandbox_agent.history import inbox
from tests.agent.helpers import exists, sleeping, until
from tests.support.daemon import wait_for
from tests.support.model import Reply, bash


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        self.raw, self._seen = b"", 0

    def expect(self, words):
        def shown():
            while select.select([self.ours], [], [], 0)[0]:
                self.raw += os.read(self.ours, 65536)
            text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", self.raw.decode(errors="replace"))
            return text.find(words, self._seen) + 1

        try:
            self._seen = wait_for(shown) + len(words) - 1
        except AssertionError:
            pytest.fail(f"{words!r} never came: {self.raw[-3000:]!r}")

    def answer(self, prompt, line):
        self.expect(prompt)
        os.write(self.ours, line.encode())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.ours)
    os.close(terminal.theirs)


@pytest.mark.slow
def test_a_chat_on_a_terminal(cli, model, daemon, small, terminal):
    env = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": None}
    process = cli(daemon, "chat", small.name, "--ask", stdio=terminal.theirs, **env)
    model.script(
        Reply("Some **bold** <words>\x1b]0;x\x07\n\n- one", bash("touch /made")), bash("touch /no"), "Made."
    )
    terminal.answer("\n>", "\x1b[200~Two\nlines\x1b[201~\r")
    terminal.expect("Some bold <words>\\x1b]0;x\\x07")
    terminal.expect("• one")
    terminal.answer("Run it?", "y\r")
    terminal.expect("$ touch /no")
    terminal.answer("Run it?", "leave it\r")
    terminal.expect("Made.")
    assert b"\x1b[1mbold" in terminal.raw and b"\x1b]0;x" not in terminal.raw
    assert (
        model.requests[0]["messages"][0]["content"][-1]["text"] == "Two\nlines" and "leave it" in model.told
    )

    model.script(bash("echo li$((1))ve; touch /second; sleep 611"))
    terminal.answer("\n>", "Again.\r")
    terminal.answer("Run it?", "a\r")
    terminal.expect("li1ve")
    process.send_signal(signal.SIGINT)
    terminal.expect("Stopped (interrupted)")
    terminal.answer("\n>", "/usage\r")
    terminal.expect("Conversation: $0.0003; 440 tokens in, 91% of them from the cache")
    terminal.answer("\n>", "/undo\r")
    terminal.expect("remove  /second")
    terminal.answer("\n>", "\x04")
    terminal.expect("To go on")
    assert process.wait() == 0
    assert [exists(small, path) for path in ("/made", "/no", "/second")] == [True, False, False]
    assert not sleeping(small)


@pytest.mark.slow
def test_a_chat_resumes_with_the_call_that_was_waiting(cli, model, daemon, idle_box):
    model.script(Reply("May I?", bash("touch /tmp/made")), "Made.", "A file.")
    _, err = cli(daemon, "chat", idle_box.name, "--ask").communicate("/nonsense\nMake it.\n")
    assert "is not a command" in err and not exists(idle_box, "/tmp/made")
    out, err = cli(daemon, "chat", idle_box.name, "--continue").communicate("y\n/tmp/made is what?\n")
    assert out == "> Make it.\nMay I?\n$ touch /tmp/made\nMade.\nA file.\n", err
    assert exists(idle_box, "/tmp/made")


@pytest.mark.slow
def test_the_limits_hold_once_all_is_approved(cli, model, daemon, idle_box):
    model.script(*[bash("true") for _ in range(9)])
    _, err = cli(daemon, "chat", idle_box.name, "--ask").communicate("/continue\nGo.\na\n")
    assert "no stopped turn" in err and "Stopped (repetition)" in err and len(model.requests) == 3


@pytest.mark.slow
def test_a_file_is_attached_and_a_line_typed_during_a_turn_steers_it(
    cli, model, daemon, idle_box, terminal, tmp_path
):
    (tmp_path / "my notes.txt").write_text("Buy tea.")
    cli(
        daemon, "chat", idle_box.name, "--conversation", "c", stdio=terminal.theirs, PROMPT_TOOLKIT_NO_CPR="1"
    )
    model.script(bash(f"echo li$((1))ve; {until('/tmp/go')}"), "Done.")
    terminal.answer("\n>", f"/attach {tmp_path}/my notes.txt\r")
    terminal.expect("With your next message")
    terminal.answer("\n>", "Go.\r")
    terminal.answer("li1ve", "Green, please.\r")
    wait_for(lambda: inbox.waiting(Conversations()._database, "c"))
    idle_box.write_file("/tmp/go", "")
    terminal.expect("Done.")
    assert "Buy tea." in str(model.requests[0]["messages"]) and "Green, please." in model.told
