"""The container's mounted filesystems."""

import ctypes
import os
import re
from functools import cache

from ..protocol.layout import ENGINE_MOUNTS, UNSAVED
from .users import libc


@cache
def mounts() -> dict[str, str]:
    """The filesystem type at each mount point. Nothing in a sandbox may mount, so they never change."""
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split(b" ") for line in file]
    return {_unescape(row[4]): row[row.index(b"-") + 1].decode() for row in rows}


@cache
def unsaved() -> frozenset[str]:
    """The paths that snapshots leave out in this container."""
    return UNSAVED | (ENGINE_MOUNTS & mounts().keys())


def flush() -> None:
    """Have the kernel write out the changed pages of every filesystem that snapshots read."""
    for path in mounts():
        if not any(f"{path}/".startswith(f"{other}/") for other in unsaved()):
            fd = os.open(path, os.O_RDONLY)
            try:
                if libc.syncfs(fd):
                    raise OSError(code := ctypes.get_errno(), os.strerror(code), path)
            finally:
                os.close(fd)


def sync_to_disk() -> None:
    """Make all files survive a power cut. A FUSE filesystem does not pass a flush on to the disk below it."""
    flush()
    if mounts().get("/", "").startswith("fuse"):
        os.sync()


def _unescape(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1], 8)]), path))
