"""Finds and signals the user's processes."""

import asyncio
import os
import signal
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from .users import file_identity

TICKS = os.sysconf("SC_CLK_TCK")
PROCESS_GONE = (FileNotFoundError, ProcessLookupError)  # from /proc, for a process that has just ended

helpers: set[int] = set()  # the pids that are not the user's: relays, and the spare shell


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    session: int
    cpu_seconds: float  # including the children that it has waited for


def user_processes() -> list[Process]:
    """List all processes but the guest and its helpers, with parents before their children."""
    found = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        if pid != 1 and pid not in helpers and (process := _read_process(pid)):
            found[pid] = process
    return _with_descendants([p for p in found.values() if p.parent not in found], found.values())


def command_tree(leader: int, mark: int) -> list[Process]:
    """List all that a command started: its Unix session, processes with its mark, and their children.

    `spawn.py` explains the mark.
    """
    processes = user_processes()
    roots = [p for p in processes if p.session == leader or _has_mark(p.pid, mark)]
    return _with_descendants(roots, processes)


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        send_to(process.pid, number)


def send_to(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


async def kill_tree(leader: int, mark: int) -> None:
    """Kill a command's processes, and wait until they are gone."""
    while tree := command_tree(leader, mark):  # repeat, to catch processes forked meanwhile
        send(tree, signal.SIGKILL)
        await asyncio.sleep(0.005)


async def end_tree(leader: int, mark: int, grace: float, first_signal: int = signal.SIGTERM) -> None:
    """Signal a command's processes, kill any left after `grace` seconds, and wait until they are gone."""
    await _end(lambda: command_tree(leader, mark), grace, first_signal)


async def end_all(grace: float) -> None:
    """Do as `end_tree` does, to all user processes."""
    await _end(user_processes, grace, signal.SIGTERM)


async def _end(find: Callable[[], list[Process]], grace: float, first_signal: int) -> None:
    remaining = find()
    send(remaining, first_signal)
    send(remaining, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while remaining := find():
        if time.monotonic() > deadline:
            send(remaining, signal.SIGKILL)
        await asyncio.sleep(0.005)


def deleted_open_bytes() -> int:
    """Return the disk space held by files that are deleted but still open."""
    device = os.stat("/").st_dev
    deleted = _open_files(lambda link: os.readlink(link).endswith(" (deleted)"))
    return sum({file.st_ino: file.st_blocks * 512 for file in deleted if file.st_dev == device}.values())


def is_being_written(file: os.stat_result) -> bool:
    """Return whether a user process has a file open for writing."""
    written = _open_files(lambda link: bool(os.lstat(link).st_mode & stat.S_IWUSR))
    return any(os.path.samestat(file, other) for other in written)


def _open_files(wanted: Callable[[str], bool]) -> list[os.stat_result]:
    """Return the status of each open file whose link in /proc is `wanted`."""
    found = []
    for process in user_processes():
        with suppress(OSError), as_process_owner(process):
            for fd in os.listdir(f"/proc/{process.pid}/fd"):
                with suppress(OSError):
                    if wanted(link := f"/proc/{process.pid}/fd/{fd}"):
                        found.append(os.stat(link))
    return found


def bytes_written() -> int:
    """Return how much the guest and all processes, also those that have ended, passed to write calls."""
    total = _written_by(1)
    for process in user_processes():
        with suppress(OSError), as_process_owner(process):
            total += _written_by(process.pid)
    return total


def _written_by(pid: int) -> int:
    with suppress(OSError, IndexError), open(f"/proc/{pid}/io") as file:  # some kernels do not count
        return int(file.read().split()[3])
    return 0


def resident_bytes() -> int:
    """Return the memory of the guest and all user processes. Shared pages count once for each process."""
    pages = 0
    for pid in (1, *(process.pid for process in user_processes())):
        with suppress(*PROCESS_GONE), open(f"/proc/{pid}/statm") as file:
            pages += int(file.read().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def as_process_owner(process: Process) -> AbstractContextManager[None]:
    """Access files as the process's user, who alone may inspect it without CAP_SYS_PTRACE."""
    owner = os.stat(f"/proc/{process.pid}")
    return file_identity(owner.st_uid, owner.st_gid)


def _with_descendants(roots: list[Process], processes: Iterable[Process]) -> list[Process]:
    children = defaultdict(list)
    for process in processes:
        children[process.parent].append(process)
    tree = list(roots)
    for process in tree:
        tree += children.pop(process.pid, [])
    return list(dict.fromkeys(tree))


def _read_process(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except PROCESS_GONE:
        return None
    if not fields:
        return None
    state, parent, session, threads = fields[0].decode(), int(fields[1]), int(fields[3]), int(fields[17])
    if state in "ZX" and threads == 1:  # a zombie with more threads is still running
        return None
    return Process(pid, state, parent, session, cpu_seconds=sum(map(int, fields[11:15])) / TICKS)


def _has_mark(pid: int, mark: int) -> bool:
    try:
        with open(f"/proc/{pid}/limits") as file:
            return f" {mark} " in file.read()
    except PROCESS_GONE:
        return False
