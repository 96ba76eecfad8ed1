import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest


class Cli:
    """Runs the command line in processes of its own."""

    def __init__(self, env, folder, stack):
        self.env, self._folder, self._stack = env, folder, stack

    def start(self, *words, env=None, **streams):
        process = subprocess.Popen(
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


@pytest.fixture
def cli(daemon, tmp_path):
    with ExitStack() as stack:
        yield Cli(daemon.env, tmp_path, stack)
