"""Stops the user's processes while their files are read, and detects whether any process has run."""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from .pids import PROCESS_GONE, Process, send, user_processes

TIMEOUT = 10  # for a process that is stuck in the kernel
THREAD_STATUS = re.compile(rb"^State:\t(.).*^voluntary_ctxt_switches:\t(\d+).*?(\d+)", re.S | re.M)


@asynccontextmanager
async def frozen() -> AsyncIterator[None]:
    """Stop all user processes for the length of the block.

    Parents stop first and resume last, so that no shell sees its job stop.
    """
    seen: set[int] = set()
    stopped: list[Process] = []
    deadline = time.monotonic() + TIMEOUT
    try:
        while unseen := [process for process in user_processes() if process.pid not in seen]:
            for process in unseen:
                seen.add(process.pid)
                if process.state not in "Tt":  # a process that the user stopped must stay stopped
                    stopped.append(process)
                    send([process], signal.SIGSTOP)
                    while not _has_stopped(process.pid) and time.monotonic() < deadline:
                        await asyncio.sleep(0.0005)
        yield
    finally:
        send(reversed(stopped), signal.SIGCONT)


def run_counters() -> list[object] | None:
    """Return counters that change whenever a user process runs, or None while one is running."""
    with open("/proc/loadavg") as file:
        last_pid = file.read().split()[-1]  # reveals processes that started and ended in between
    threads = [thread for process in user_processes() for thread in _threads(process.pid)]
    return None if any(state in b"RD?" for state, *_ in threads) else [last_pid, threads]


def _has_stopped(pid: int) -> bool:
    return all(state in b"TtZX?" for state, *_ in _threads(pid))


def _threads(pid: int) -> list[tuple[bytes, ...]]:
    """Return each thread's state, and its counts of voluntary and involuntary context switches."""
    found = []
    with suppress(*PROCESS_GONE):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(*PROCESS_GONE), open(f"/proc/{pid}/task/{thread}/status", "rb") as file:
                match = THREAD_STATUS.search(file.read())
                found.append(match.groups() if match else (b"?",))
    return found
