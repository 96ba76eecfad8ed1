"""Which directories are still the image's own, so that a walk need not enter them.

Before an overlay changes anything, it copies every directory above that into the container's layer, where
each has a new ctime. So one that has the ctime that it had in the image has nothing new below it.
"""

import ctypes
import os

from .mounts import mounts
from .users import libc

OVERLAYS = ("overlay", "fuse.fuse-overlayfs")
AT_SYMLINK_NOFOLLOW, AT_STATX_FORCE_SYNC, STATX_CTIME = 0x100, 0x2000, 0x80


class Layers:
    def __init__(self) -> None:
        self._is_overlay = mounts().get("/") in OVERLAYS
        self._above_mounts: set[str] = set()  # a write to a volume copies nothing
        self._device = os.stat("/").st_dev
        for path in mounts():
            while path:
                self._above_mounts.add(path)
                path = path.rpartition("/")[0]

    def refresh(self, parent: int, path: str, status: os.stat_result) -> bool:
        """Whether the directory's ctime, when it is next looked at, shows if anything below has changed.

        fuse-overlayfs does not tell the kernel's cache of the directories that it copies.
        """
        if not self._is_overlay or path in self._above_mounts or status.st_dev != self._device:
            return False
        name, unread = os.fsencode(path.rpartition("/")[2]), ctypes.create_string_buffer(256)
        return not libc.statx(parent, name, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_CTIME, unread)
