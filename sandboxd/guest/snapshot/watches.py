"""Uses inotify to tell which directories have changed, so that a scan need not visit the others.

Each directory has one watch, which ends at its first event and so works as a dirty bit. A scan renews the
watch before it lists the directory.
"""

import os
import struct
from contextlib import suppress
from weakref import WeakSet

from ..system import cgroup
from ..system.users import User, libc, spawning_as

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
OVERFLOW, ONLYDIR, ONESHOT = 0x4000, 0x1000000, 0x80000000
MASK = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE | ONLYDIR | ONESHOT
EVENT = struct.Struct("iIII")  # watch, mask, cookie, and the length of the name that follows
MEMORY_PER_WATCH = 32 << 10  # a watch pins about 2 KB of the sandbox's memory, so all take a 16th at most
PRIVATE_UIDS = (range(1 << 30, 1 << 31), range(61_000, 65_000))  # a rootless engine maps only the second


class Suspects:
    """The places where the filesystem may differ from one stat cache."""

    def __init__(self) -> None:
        self.is_complete = True
        """False if it may differ anywhere."""
        self.folders: set[str] = set()
        """The directories that had an event, or have no watch."""
        self.entries: set[str] = set()
        """The paths that can change without an event."""
        self.skipped: set[str] = set()
        """The image's directories that were not entered. Nothing in them has a watch."""


class Watches:
    def __init__(self) -> None:
        self._fd = _open_inotify()
        self._paths: dict[int, str] = {}
        self._suspects: WeakSet[Suspects] = WeakSet()
        self._limit = 0

    def begin(self) -> Suspects:
        """Bring all suspects up to date, and return a new set, which collects the events from now on."""
        self._read_events()
        self._limit = cgroup.memory_share(MEMORY_PER_WATCH)
        self._suspects.add(suspects := Suspects())
        return suspects

    def add(self, fd: int, path: str) -> bool:
        """Watch the open directory `fd`, which is at `path`. Returns False if no watch could be had."""
        if (watch := libc.inotify_add_watch(self._fd, b"/proc/self/fd/%d" % fd, MASK)) < 0:
            return False
        if watch not in self._paths and len(self._paths) >= self._limit:
            libc.inotify_rm_watch(self._fd, watch)
            return False
        if (earlier := self._paths.get(watch, path)) != path:  # it has moved, and may move back unnoticed
            self._mark(earlier)
        self._paths[watch] = path
        return True

    def _read_events(self) -> None:
        with suppress(BlockingIOError):
            while self._fd >= 0:
                data, position = os.read(self._fd, 1 << 16), 0
                while position < len(data):
                    watch, mask, _, length = EVENT.unpack_from(data, position)
                    position += EVENT.size + length
                    if mask & OVERFLOW:
                        self._paths.clear()
                        for suspects in self._suspects:
                            suspects.is_complete = False
                    elif watch in self._paths:
                        self._mark(self._paths.pop(watch))

    def _mark(self, folder: str) -> None:
        for suspects in self._suspects:
            suspects.folders.add(folder)


def _open_inotify() -> int:
    """Open an inotify instance under a uid of its own, or return -1.

    The kernel limits the watches of each uid on the whole machine. Under root's uid, a few large sandboxes
    would leave none for the host's programs, or for each other.
    """
    for uids in PRIVATE_UIDS:
        uid = uids[int.from_bytes(os.urandom(4)) % len(uids)]
        with suppress(OSError), spawning_as(User("watcher", uid, 0, os.getgroups(), "/")):
            return int(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    return -1
