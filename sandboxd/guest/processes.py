"""Finding and signalling the user's processes."""

import asyncio
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from .users import file_identity

ours: set[int] = set()  # relays, and the shell that waits for the next command


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    session: int


def user_processes() -> list[Process]:
    """Parents come before their children."""
    found = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        if pid != 1 and pid not in ours and (process := _inspect(pid)):
            found[pid] = process
    return _with_descendants([p for p in found.values() if p.parent not in found], found.values())


def command_tree(leader: int, mark: int) -> list[Process]:
    """All that a command started: its Unix session, whatever carries its mark, and their children."""
    everyone = user_processes()
    return _with_descendants([p for p in everyone if p.session == leader or _has_mark(p.pid, mark)], everyone)


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


async def kill_tree(leader: int, mark: int) -> None:
    while tree := command_tree(leader, mark):  # again, for those forked meanwhile
        send(tree, signal.SIGKILL)
        await asyncio.sleep(0.005)


async def end_all(grace: float) -> None:
    everyone = user_processes()
    send(everyone, signal.SIGTERM)
    send(everyone, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while everyone := user_processes():
        if time.monotonic() > deadline:
            send(everyone, signal.SIGKILL)
        await asyncio.sleep(0.005)


def shared_mappings() -> set[str]:
    """Files that can change through memory, which leaves their ctime as it was."""
    paths = set()
    for process in user_processes():
        with suppress(OSError):
            owner = os.stat(f"/proc/{process.pid}")
            # Without CAP_SYS_PTRACE, only a process's own user may read its maps.
            with (
                file_identity(owner.st_uid, owner.st_gid),
                open(f"/proc/{process.pid}/maps", errors="surrogateescape") as maps,
            ):
                rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
            paths |= {row[5] for row in rows if len(row) == 6 and row[1][1::2] == "ws"}
    return paths


def _with_descendants(roots: list[Process], everyone: Iterable[Process]) -> list[Process]:
    children = defaultdict(list)
    for process in everyone:
        children[process.parent].append(process)
    tree = list(roots)
    for process in tree:
        tree += children.pop(process.pid, [])
    return list(dict.fromkeys(tree))


def _inspect(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    if not fields or (fields[0] in b"ZX" and fields[17] == b"1"):  # a zombie with threads still runs
        return None
    return Process(pid, fields[0].decode(), int(fields[1]), int(fields[3]))


def _has_mark(pid: int, mark: int) -> bool:
    try:
        with open(f"/proc/{pid}/limits") as file:
            return f" {mark} " in file.read()
    except OSError:
        return False
