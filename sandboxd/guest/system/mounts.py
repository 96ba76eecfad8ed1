"""The container's mounted filesystems: listing them, flushing them, and an overlay's layers."""

import ctypes
import os
import re
from functools import cache

from ..protocol.layout import ENGINE_MOUNTS, UNSAVED
from .users import libc

OVERLAYS = ("overlay", "fuse.fuse-overlayfs")
AT_SYMLINK_NOFOLLOW, AT_STATX_FORCE_SYNC, STATX_CTIME = 0x100, 0x2000, 0x80


@cache
def mounts() -> dict[str, str]:
    """Return the filesystem type at each mount point. Cached, since nothing in a sandbox may mount."""
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split(b" ") for line in file]
    return {_unescape(row[4]): row[row.index(b"-") + 1].decode() for row in rows}


@cache
def unsaved() -> frozenset[str]:
    """Return the paths that snapshots leave out in this container."""
    return UNSAVED | (ENGINE_MOUNTS & mounts().keys())


@cache
def hides_links() -> bool:
    """Whether a file may report fewer names than it has. fuse-overlayfs counts only those in its memory."""
    return mounts().get("/", "").startswith("fuse")


def flush() -> None:
    """Have the kernel write out the changed pages of every filesystem that snapshots read."""
    for path in mounts():
        if not any(f"{path}/".startswith(f"{other}/") for other in unsaved()):
            fd = os.open(path, os.O_RDONLY)
            try:
                if libc.syncfs(fd):
                    code = ctypes.get_errno()
                    raise OSError(code, os.strerror(code), path)
            finally:
                os.close(fd)


def sync_to_disk() -> None:
    """Make all files survive a power cut. A FUSE filesystem does not pass a flush on to the disk below it."""
    flush()
    if mounts().get("/", "").startswith("fuse"):
        os.sync()


class Layers:
    """Tells which directories of an overlay are still the image's, so that a walk need not enter them.

    Before an overlay changes anything, it copies every directory above the change into the container's layer,
    where each gets a new ctime. So a directory that still has the image's ctime has nothing new below it.
    """

    def __init__(self) -> None:
        self._is_overlay = mounts().get("/") in OVERLAYS
        self._above_mounts: set[str] = set()  # a write to a volume changes no ctime above it
        self._device = os.stat("/").st_dev
        for path in mounts():
            while path:
                self._above_mounts.add(path)
                path = path.rpartition("/")[0]

    def refresh(self, parent: int, path: str, status: os.stat_result) -> bool:
        """Refresh the kernel's cached ctime of a directory, and say if it reveals every change below.

        The refresh is needed because fuse-overlayfs does not tell the kernel about the directories that it
        copies. Call `lstat` again afterwards.
        """
        if not self._is_overlay or path in self._above_mounts or status.st_dev != self._device:
            return False
        name, buffer = os.fsencode(path.rpartition("/")[2]), ctypes.create_string_buffer(256)
        return not libc.statx(parent, name, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_CTIME, buffer)


def _unescape(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1], 8)]), path))
