import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.support.launcher import Program


class Cli:
    """Runs the command line in processes of its own."""

    def __init__(self, env, folder, stack):
        self.env, self._folder, self._stack = env, folder, stack

    def start(self, *words, env=None, **streams):
        process = Program(
            [sys.executable, "-m", "sandboxd", *map(str, words)],
            env=self.env | (env or {}),
            cwd=self._folder,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a CI runner may ignore it
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def __call__(self, *words, input=b"", code=0, **options):
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(input, timeout=120)
        assert process.returncode == code and b"Traceback" not in stderr, (process.returncode, stderr)
        return subprocess.CompletedProcess(words, code, stdout, stderr)

    def text(self, *words, **options):
        return self(*words, **options).stdout.decode()

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def on_terminal(self, *words, code=0, env=None):
        """Run a command with stdout and stderr on a terminal, and return all that it printed."""
        master, slave = pty.openpty()
        process = self.start(*words, env={"TERM": "xterm"} | (env or {}), stdout=slave, stderr=slave)
        os.close(slave)
        shown = b""
        with open(master, "rb", buffering=0) as terminal, suppress(OSError):  # EIO once it is closed
            while part := terminal.read(1 << 16):
                shown += part
        assert process.wait(120) == code and b"Traceback" not in shown, shown
        return shown.decode().replace("\r\n", "\n")

    def paste(self, output):
        """Runs the command that `output` ends with, as a user's shell would."""
        script = f'sandboxd() {{ "$0" -m sandboxd "$@"; }}\n{output.splitlines()[-1]}'
        return subprocess.check_output(["bash", "-c", script, sys.executable], env=self.env, text=True)


@pytest.fixture
def cli(daemon, tmp_path):
    with ExitStack() as stack:
        yield Cli(daemon.env, tmp_path, stack)
