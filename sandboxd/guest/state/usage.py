"""Measures the disk space of the sandbox's files, and gives back space that was reserved but not written."""

import ctypes
import errno
import os
import stat
from contextlib import closing, suppress
from typing import NamedTuple

from ..protocol.dirfd import Cursor
from ..protocol.layout import HOME
from ..system import pids
from ..system.mounts import Layers, unsaved
from ..system.users import libc

BLOCK = 1 << 20
ZEROS = bytes(BLOCK)
LARGE_FILE = 16 << 20
OWN_FILES = 64 << 20  # the guest's own files count only above this, which the journal's limits stay under
PUNCH_HOLE_KEEP_SIZE = 0x3
READ_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK


class Usage(NamedTuple):
    used: int
    preallocated: list[str]
    """The large files that end in blocks without data, as `fallocate` leaves them."""


def measure_usage(created_ns: int) -> Usage:
    """Sum the blocks of all entries that changed since `created_ns`, and of deleted open files."""
    used, own, linked, preallocated = 0, 0, dict[tuple[int, int], int](), []
    folders, layers = [""], Layers()
    with closing(Cursor()) as cursor:
        while folders:
            folder = folders.pop()
            is_own = f"{folder}/".startswith(f"{HOME}/")
            with suppress(OSError):
                for name in os.listdir(fd := cursor.open(folder)):
                    if (path := f"{folder}/{name}") in unsaved():
                        continue
                    try:
                        status = _lstat_with_blocks(fd, name, created_ns)
                        is_old_folder = stat.S_ISDIR(status.st_mode) and status.st_ctime_ns < created_ns
                        can_skip = is_old_folder and layers.refresh(fd, path, status)
                        if can_skip and os.lstat(name, dir_fd=fd).st_ctime_ns < created_ns:
                            continue
                        size = status.st_blocks * 512 if status.st_ctime_ns >= created_ns else 0
                    except OSError:
                        continue
                    if size > LARGE_FILE and _ends_unwritten(fd, name, status):
                        preallocated.append(path)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
                    elif status.st_nlink > 1:
                        linked[status.st_dev, status.st_ino] = size  # counted once for all its names
                        continue
                    used, own = (used, own + size) if is_own else (used + size, own)
    return Usage(
        used + max(0, own - OWN_FILES) + sum(linked.values()) + pids.deleted_open_bytes(), preallocated
    )


def release_unwritten(paths: list[str]) -> None:
    """Turn the zeros at the end of each file into a hole. No process may run meanwhile.

    The files keep their content, size and times.
    """
    with closing(Cursor()) as cursor:
        for path in paths:
            with suppress(OSError):
                parent, name = cursor.locate(path)
                with open(os.open(name, os.O_RDWR | READ_FLAGS, dir_fd=parent), "rb", buffering=0) as file:
                    status = os.fstat(fd := file.fileno())
                    start = _end_of_data(fd, status.st_size)
                    span = ctypes.c_int64(start), ctypes.c_int64(status.st_size - start)
                    libc.fallocate(fd, PUNCH_HOLE_KEEP_SIZE, *span)
                    os.ftruncate(fd, status.st_size)  # frees the blocks past the end
                    os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))


def _end_of_data(fd: int, size: int) -> int:
    """Return an offset after which the file has only zeros. FUSE reveals no holes, so there it reads them."""
    end = 0
    try:
        while end < size:
            end = os.lseek(fd, os.lseek(fd, end, os.SEEK_DATA), os.SEEK_HOLE)
    except OSError as error:
        if error.errno != errno.ENXIO:  # which means that no data follows
            raise
    while end and ZEROS.startswith(os.pread(fd, min(end, BLOCK), max(0, end - BLOCK))):
        end = max(0, end - BLOCK)
    return end


def _ends_unwritten(folder: int, name: str, status: os.stat_result) -> bool:
    allocated = status.st_blocks * 512
    if not stat.S_ISREG(status.st_mode) or allocated < status.st_size:
        return False
    with suppress(OSError), open(os.open(name, READ_FLAGS, dir_fd=folder), "rb", buffering=0) as file:
        tail = os.pread(file.fileno(), BLOCK, max(0, status.st_size - BLOCK))
        return allocated > status.st_size + LARGE_FILE or ZEROS.startswith(tail)
    return False


def _lstat_with_blocks(folder: int, name: str, created_ns: int) -> os.stat_result:
    """Do an lstat whose count of blocks is up to date.

    On FUSE, a file that is being written gets its count of blocks only when someone closes it.
    """
    status = os.lstat(name, dir_fd=folder)
    if status.st_ctime_ns >= created_ns and status.st_size > status.st_blocks * 512 + BLOCK:
        os.close(os.open(name, READ_FLAGS, dir_fd=folder))
        return os.lstat(name, dir_fd=folder)
    return status
