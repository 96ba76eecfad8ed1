"""Uses inotify to tell which directories have changed, so that a scan need not visit the others.

Each directory has one watch, which ends at its first event and so works as a dirty bit. A scan renews the
watch before it lists the directory.
"""

from contextlib import suppress
from weakref import WeakSet

from ..system import cgroup, inotify
from ..system.users import libc

MASK = inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE | inotify.MOVED_FROM | inotify.MOVED_TO
MASK |= inotify.CREATE | inotify.DELETE | inotify.ONLYDIR | inotify.ONESHOT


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
        self._fd = inotify.open_instance()
        self._paths: dict[int, str] = {}
        self._suspects: WeakSet[Suspects] = WeakSet()
        self._limit = 0

    def begin(self) -> Suspects:
        """Bring all suspects up to date, and return a new set, which collects the events from now on."""
        self._read_events()
        self._limit = cgroup.memory_share(inotify.MEMORY_PER_WATCH)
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
                for watch, mask, _, _ in inotify.read_events(self._fd):
                    if mask & inotify.OVERFLOW:
                        self._paths.clear()
                        for suspects in self._suspects:
                            suspects.is_complete = False
                    elif watch in self._paths:
                        self._mark(self._paths.pop(watch))

    def _mark(self, folder: str) -> None:
        for suspects in self._suspects:
            suspects.folders.add(folder)
