"""Starting our own programs from a process that has done their imports, which take longer than most tests.

Each is a real process and our own child, with the environment, directory and streams that it is given.
"""

import ctypes
import gc
import importlib
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import threading
from functools import cache

LOADED = ("sandboxd.daemon", "sandbox_agent", "boto3", "psycopg", "typer", "rich.console", "prompt_toolkit")
PR_SET_CHILD_SUBREAPER = 36

_asking = threading.Lock()


class Program(subprocess.Popen):
    """For this environment's Python, or one of its scripts."""

    def _execute_child(self, args, *given):
        cwd, env, pipes = given[4], given[5], given[9:15]
        words = [os.fsdecode(word) for word in args]
        ours = os.path.dirname(words[0]) == os.path.dirname(sys.executable)
        if sys.platform != "linux" or not ours or env is None or _python(env) != _python(os.environ):
            return super()._execute_child(args, *given)
        stdio = [number if fd == -1 else fd for number, fd in enumerate((pipes[0], pipes[3], pipes[5]))]
        with _asking:
            job = words[words[0] == sys.executable :], cwd or os.getcwd(), env
            socket.send_fds(_parent(), [pickle.dumps(job)], stdio)
            self.pid, self._child_created = int(_parent().recv(32)), True
        return self._close_pipe_fds(*pipes)


def run(command, input=None, **options):
    """As `subprocess.run`, capturing text."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Program(command, text=True, **pipes, **options) as process:
        stdout, stderr = process.communicate(input)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _python(env):
    """What an interpreter reads only as it starts."""
    return {key: value for key, value in env.items() if key.startswith(("PYTHON", "LC_", "LANG"))}


@cache
def _parent():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


def _serve():
    """Returns only in a program's process."""
    gc.disable()
    for module in LOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    tests = socket.socket(fileno=os.dup(0))
    while (asked := socket.recv_fds(tests, 1 << 17, 3))[0]:
        told, tell = os.pipe()
        if not (between := os.fork()):  # which leaves at once, so that the tests inherit the program
            if pid := os.fork():
                os.write(tell, str(pid).encode())
                os._exit(0)
            for number, fd in enumerate(asked[1]):
                os.dup2(fd, number)
            for fd in (told, tell, tests.detach(), *asked[1]):
                os.close(fd)
            return pickle.loads(asked[0])
        os.waitpid(between, 0)
        tests.send(os.read(told, 32))
        for fd in (told, tell, *asked[1]):
            os.close(fd)
    os._exit(0)


def _become(words, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({key: os.fspath(value) for key, value in env.items()})
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a CI runner may ignore it
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", 1 if os.isatty(1) else -1, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {"__name__": "__main__"})
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    _become(*_serve())
