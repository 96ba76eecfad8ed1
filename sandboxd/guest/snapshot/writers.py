"""Finds the files that processes can change without a trace.

A write through mmap raises no inotify event, and may not update the ctime. An asynchronous write raises no
event.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..system.mounts import hides_links
from ..system.pids import PROCESS_GONE, Process, as_process_owner, user_processes

# How /proc names shared memory that is no file of the sandbox.
NO_FILE = ("/dev/", "/SYSV", "/memfd:", "/anon_hugepage", "/[aio]")
DELETED = " (deleted)"


class Writers(NamedTuple):
    mapped: set[str]
    """The files that are mapped as shared, and can be written that way."""
    mapped_inodes: set[int]
    """The inodes of those files, which still identify them if they are moved during the scan."""
    knows_mapped: bool
    """False if some process may have mapped a file that is not in `mapped`."""
    opened: set[str]
    """The files that are open for writing."""
    knows_opened: bool


def find_writers() -> Writers:
    mapped, opened, knows_mapped = set[tuple[str, int]](), set[str](), True
    for process in user_processes():
        try:
            with as_process_owner(process):
                found = _mapped_files(process)
                opened.update(_opened_files(process))
        except PROCESS_GONE:
            continue
        except PermissionError:  # a process that has changed its user hides its maps, even from root
            found = None
        if found is None or any(path.endswith(DELETED) or "\\012" in path for path, _ in found):
            knows_mapped = False  # a deleted file may have another name, and an escaped name is ambiguous
        mapped |= found or set()
    knows_opened = knows_mapped and not any(path.endswith(DELETED) for path in opened)
    return Writers(
        {path for path, _ in mapped}, {inode for _, inode in mapped}, knows_mapped, opened, knows_opened
    )


def _opened_files(process: Process) -> Iterator[str]:
    """Yield the files that the process has open for writing, and that may still have a name."""
    for fd in os.listdir(f"/proc/{process.pid}/fd"):
        with suppress(*PROCESS_GONE):
            try:
                path = os.readlink(link := f"/proc/{process.pid}/fd/{fd}")
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                path = "/" + DELETED  # its name is as unknown as a deleted file's
            is_file = path.startswith("/") and not path.startswith(NO_FILE)
            if (
                is_file
                and os.lstat(link).st_mode & stat.S_IWUSR
                and (hides_links() or os.stat(link).st_nlink)
            ):
                yield path


def _mapped_files(process: Process) -> set[tuple[str, int]] | None:
    """Return the path and inode of each of the process's writable shared files.

    Returns None if its maps are empty, as they are once its first thread has ended.
    """
    with open(f"/proc/{process.pid}/maps", errors="surrogateescape", newline="\n") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    paths = set()
    for addresses, permissions, *_, inode, path in (row for row in rows if len(row) == 6):
        is_shared_file = permissions.endswith("s") and path.startswith("/") and not path.startswith(NO_FILE)
        if is_shared_file and ("w" in permissions or _open_for_writing(process, addresses)):
            paths.add((path, int(inode)))
    return paths if rows else None


def _open_for_writing(process: Process, addresses: str) -> bool:
    """Whether the mapped file was opened for writing, so the mapping can be made writable at any time."""
    name = "-".join(f"{int(address, 16):x}" for address in addresses.split("-"))
    try:
        return bool(os.lstat(f"/proc/{process.pid}/map_files/{name}").st_mode & stat.S_IWUSR)
    except FileNotFoundError:  # it has just been unmapped or split
        return True
