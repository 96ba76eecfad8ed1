"""Finds the files that processes can change through mmap, since such a write may not update the ctime."""

import os
import stat
from typing import NamedTuple

from ..system.pids import PROCESS_GONE, Process, as_process_owner, user_processes

# How /proc names shared memory that is no file of the sandbox.
NO_FILE = ("/dev/", "/SYSV", "/memfd:", "/anon_hugepage", "/[aio]")


class Mappings(NamedTuple):
    paths: set[str]
    complete: bool
    """False if some process may have mapped a file that is not in `paths`."""


def shared_mappings() -> Mappings:
    """Find the files that any user process has mapped as shared, and can write to."""
    paths, complete = set[str](), True
    for process in user_processes():
        try:
            with as_process_owner(process):
                found = _writable_files(process)
        except PROCESS_GONE:
            continue
        except PermissionError:  # a process that has changed its user hides its maps, even from root
            found = None
        if found is None or any(path.endswith(" (deleted)") or "\\012" in path for path in found):
            complete = False  # a deleted file may have another name, and an escaped name is ambiguous
        paths |= found or set()
    return Mappings(paths, complete)


def _writable_files(process: Process) -> set[str] | None:
    """Return the process's writable shared files.

    Returns None if its maps are empty, as they are once its first thread has ended.
    """
    with open(f"/proc/{process.pid}/maps", errors="surrogateescape", newline="\n") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    paths = set()
    for addresses, permissions, *_, path in (row for row in rows if len(row) == 6):
        is_shared_file = permissions.endswith("s") and path.startswith("/") and not path.startswith(NO_FILE)
        if is_shared_file and ("w" in permissions or _open_for_writing(process, addresses)):
            paths.add(path)
    return paths if rows else None


def _open_for_writing(process: Process, addresses: str) -> bool:
    """Whether the mapped file was opened for writing, so the mapping can be made writable at any time."""
    name = "-".join(f"{int(address, 16):x}" for address in addresses.split("-"))
    try:
        return bool(os.lstat(f"/proc/{process.pid}/map_files/{name}").st_mode & stat.S_IWUSR)
    except FileNotFoundError:  # it has just been unmapped or split
        return True
