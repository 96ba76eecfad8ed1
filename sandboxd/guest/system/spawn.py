"""Starts processes, and reaps every process in the container, as PID 1 must.

Each child gets a mark: a unique value of RLIMIT_LOCKS. Linux no longer enforces that limit, but passes it on
through setsid, double forks and `env -i`. The mark therefore identifies everything that a command starts.
"""

import asyncio
import errno
import fcntl
import itertools
import os
import resource
import signal
import subprocess
import termios
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from . import cgroup
from .users import User, spawning_as

RLIMIT_LOCKS = 10  # holds the mark
RESERVED_PIDS = 8

Env = dict[str, str]


class Child(NamedTuple):
    pid: int  # -1 if it could not be started
    mark: int
    exit_code: asyncio.Future[int]
    stdin: int = -1  # this and `outputs` are the guest's ends of the pipes, or -1 without pipes
    outputs: tuple[int, int] = (-1, -1)


class Spawner:
    def __init__(self) -> None:
        """Reap on SIGCHLD, with Python's warning about a full wakeup socket turned off.

        A flood of signals fills that socket. This is harmless, since one `_reap` takes every child, but the
        warning takes a lock inside the signal handler and can deadlock.
        """
        self._exit_codes: dict[int, asyncio.Future[int]] = {}
        self._marks = itertools.count(1 << 50)
        self._reserve: list[threading.Thread] = []
        self._release = threading.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)

    def spawn(
        self, argv: list[str], user: User, cwd: str, env: Env, fds: Sequence[int] = (), has_input: bool = True
    ) -> Child:
        """Start a process with pipes as its standard streams.

        A failure to start is reported as a shell would report it: on stderr, with exit code 126 or 127.
        """
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            options: dict[str, Any] = {"cwd": cwd, "env": env, "pass_fds": fds}
            if not has_input:
                options["stdin"] = subprocess.DEVNULL
            child = self._start(argv, user, (stdin, stdout, stderr), options)
            return child._replace(stdin=to_stdin, outputs=(from_stdout, from_stderr))
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)

    def spawn_on(self, stdio: tuple[int, int, int], argv: list[str], user: User, cwd: str, env: Env) -> Child:
        """Start a process with the given descriptors as its standard streams."""
        return self._start(argv, user, stdio, {"cwd": cwd, "env": env})

    def spawn_on_terminal(self, argv: list[str], user: User, cwd: str, env: Env, tty: int) -> Child:
        options = {"cwd": cwd, "env": env, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        return self._start(argv, user, (tty, tty, tty), options)

    def _start(
        self, argv: list[str], user: User, stdio: tuple[int, int, int], options: dict[str, Any]
    ) -> Child:
        self._reserve_pids()
        pid, mark, exit_code = -1, next(self._marks), asyncio.get_running_loop().create_future()
        with suppress(ValueError, OSError):
            resource.setrlimit(RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))
        try:
            for fd in stdio:
                os.fchown(fd, user.uid, user.gid)  # or /dev/stdout cannot be opened
            options = dict(zip(("stdin", "stdout", "stderr"), stdio, strict=True)) | options
            with spawning_as(user) as identity:
                process = subprocess.Popen(argv, start_new_session=True, **options, **identity)
            process.returncode = 0  # keeps Popen from waiting for it; `_reap` does
            pid = process.pid
            self._exit_codes[pid] = exit_code
            with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")  # when memory runs out, the kernel kills this before the guest
        except OSError as error:
            reason = error.strerror
            if error.errno == errno.EAGAIN:
                reason = "the sandbox is at its limit of processes"
            elif error.errno == errno.ENOENT and "/" not in argv[0]:
                reason = "command not found"
            os.write(stdio[2], os.fsencode(f"{str(error.filename or argv[0])[:1000]}: {reason}\n"))
            exit_code.set_result(127 if error.errno == errno.ENOENT else 126)
        return Child(pid, mark, exit_code)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if waiter := self._exit_codes.pop(pid, None):
                    code = os.waitstatus_to_exitcode(status)
                    waiter.set_result(code if code >= 0 else 128 - code)

    def _reserve_pids(self) -> None:
        """Hold some pids in parked threads, and free them at the limit so that a command can clean up."""
        free = cgroup.free_pids()
        if free is None:
            return
        if free < RESERVED_PIDS:
            self._release.set()
            while self._reserve:
                self._reserve.pop().join()
        elif free > 3 * RESERVED_PIDS and not self._reserve:
            self._release.clear()
            with suppress(RuntimeError):
                for _ in range(RESERVED_PIDS):
                    thread = threading.Thread(target=self._release.wait, daemon=True)
                    thread.start()
                    self._reserve.append(thread)
