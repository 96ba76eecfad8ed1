"""Starting processes, and reaping every process in the container, as PID 1 must."""

import asyncio
import itertools
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from . import cgroup
from .users import User

# Linux enforces this limit no longer, but hands it down through setsid, double forks and `env -i`.
# A value of its own therefore marks all that a command starts.
RLIMIT_LOCKS = 10
RESERVED_PIDS = 8


class Child(NamedTuple):
    pid: int
    mark: int
    exit_code: asyncio.Future[int]


class Spawner:
    def __init__(self) -> None:
        self._waiting: dict[int, asyncio.Future[int]] = {}
        self._marks = itertools.count(1 << 50)
        self._reserve: list[threading.Thread] = []
        self._release = threading.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def spawn(
        self,
        argv: list[str],
        user: User,
        cwd: str,
        env: dict[str, str],
        stdio: Sequence[int],
        fds: Sequence[int],
    ) -> Child:
        self._keep_room()
        mark = next(self._marks)
        with suppress(ValueError, OSError):
            resource.setrlimit(RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))
        process = subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            pass_fds=fds,
            cwd=cwd,
            env=env,
            user=user.uid,
            group=user.gid,
            extra_groups=user.groups,
            start_new_session=True,
        )
        process.returncode = 0  # keeps Popen from waiting for it; `_reap` does
        with suppress(OSError), open(f"/proc/{process.pid}/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")  # when memory runs out, the kernel takes anything before the guest
        self._waiting[process.pid] = asyncio.get_running_loop().create_future()
        return Child(process.pid, mark, self._waiting[process.pid])

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if waiter := self._waiting.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    waiter.set_result(code if code >= 0 else 128 - code)

    def _keep_room(self) -> None:
        """Hold some pids in parked threads and give them up at the limit, so that a command can clean up."""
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
