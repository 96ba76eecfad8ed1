"""A user's watch on a directory, which queues the changes in it until they are read."""

import asyncio
import ctypes
import errno
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from ..protocol.layout import HOME, UPLOAD_PREFIX
from ..protocol.wire import Json, Refusal
from ..state.failures import describe
from ..system import cgroup, inotify
from ..system.pipes import readable
from ..system.users import User, acting_as, libc

KINDS = {
    inotify.CREATE: "create",
    inotify.MOVED_TO: "create",
    inotify.MODIFY: "write",
    inotify.DELETE: "remove",
    inotify.MOVED_FROM: "rename",
    inotify.ATTRIB: "chmod",
}
ROOT_GONE = inotify.DELETE_SELF | inotify.MOVE_SELF
MASK = sum(KINDS) | ROOT_GONE | inotify.ONLYDIR | inotify.DONT_FOLLOW | inotify.EXCL_UNLINK
UNWATCHED = ("/proc", "/sys", "/dev", HOME)
MAX_QUEUED = 10_000
MAX_BATCH_CHARACTERS = 256 << 10
ENTRIES_PER_TURN = 500  # of the event loop


class Watch:
    def __init__(self, root: str, user: User, recursive: bool, total_folders: Callable[[], int]) -> None:
        """`total_folders` counts the directories of all watches, which share one limit."""
        self._total_folders = total_folders
        self._root, self._user, self._recursive = os.path.realpath(root), user, recursive
        self._folders: dict[int, str] = {}  # by watch number, relative to the root
        self._queue: deque[tuple[str, str]] = deque()
        self._first = 0  # the number of the first change in the queue
        self._delivered = 0  # the number of the first change that no reply has held
        self._upload_cookie = 0
        self._changed = asyncio.Event()
        self._failure: Refusal | None = None
        self._task: asyncio.Task[None] | None = None
        self._readers, self._last_read = 0, time.monotonic()

    @property
    def folders(self) -> int:
        return len(self._folders)

    @property
    def unread_for(self) -> float:
        return 0 if self._readers else time.monotonic() - self._last_read

    async def start(self) -> None:
        """Watch the directories that exist now. Raises OSError if the root cannot be watched."""
        if (fd := inotify.open_instance()) < 0:
            raise OSError(errno.EMFILE, "the kernel gave no inotify instance")
        self._fd = fd
        try:
            await self._add_tree("", report=False)
            if self._failure:  # it was closed meanwhile
                raise self._failure
        except BaseException:
            self._release()
            raise
        self._task = asyncio.create_task(self._collect())
        self._task.add_done_callback(lambda _: self._release())

    def close(self) -> None:
        self._end(Refusal("watch_not_found", "The watch was closed."))
        if self._task:
            self._task.cancel()

    async def read(self, after: int | None, wait: bool) -> Json:
        """Return the changes from the number `after` on, or with None those that were not yet returned.

        Earlier changes are forgotten. A watch that has failed raises the cause once its queue is read.
        """
        for _ in range(min((self._delivered if after is None else after) - self._first, len(self._queue))):
            self._queue.popleft()
            self._first += 1
        self._readers += 1
        try:
            while wait and not (self._queue or self._failure):
                self._changed.clear()
                await self._changed.wait()
        finally:
            self._readers, self._last_read = self._readers - 1, time.monotonic()
        if self._failure and not self._queue:
            raise self._failure
        items, room = [], MAX_BATCH_CHARACTERS
        for kind, name in islice(self._queue, 1000):
            items.append({"type": kind, "name": name})
            if (room := room - len(name)) < 0:
                break
        self._delivered = self._first + len(items)
        return {"root": self._root, "items": items, "next": self._delivered}

    async def _collect(self) -> None:
        try:
            while True:
                await readable(self._fd)
                with suppress(BlockingIOError):
                    for event in inotify.read_events(self._fd):
                        await self._handle(event)
        except Refusal as refusal:
            self._end(refusal)
        except OSError as error:
            self._end(Refusal("watch_failed", f"The watch on {self._root} ended: {describe(error)}."))

    async def _handle(self, event: inotify.Event) -> None:
        if event.mask & inotify.OVERFLOW:
            raise self._overflow()
        if (folder := self._folders.get(event.watch)) is None:
            return
        if event.mask & ROOT_GONE and not folder:
            raise Refusal("watch_failed", f"The watched directory {self._root} was moved or deleted.")
        if event.mask & inotify.IGNORED:
            del self._folders[event.watch]
        name, kind = os.fsdecode(event.name), KINDS.get(event.mask & ~inotify.ISDIR)
        if name.startswith(UPLOAD_PREFIX):  # the temporary file of an upload, which shows once it is renamed
            self._upload_cookie = event.cookie or self._upload_cookie
        elif name and kind:
            self._report(kind, path := os.path.join(folder, name))
            if event.cookie and event.cookie == self._upload_cookie:
                self._report("write", path)
            if self._recursive and event.mask & inotify.ISDIR:
                if kind == "create":  # it may have got entries before it has a watch
                    await self._add_tree(path, report=bool(event.mask & inotify.CREATE))
                elif kind == "rename":
                    self._remove_tree(path)
                    await asyncio.sleep(0)

    async def _add_tree(self, top: str, report: bool) -> None:
        pending, limit = [top], cgroup.memory_share(inotify.MEMORY_PER_WATCH)
        while pending:
            folder = pending.pop()
            if self._total_folders() >= limit:
                detail = (
                    f"all watches together may cover {limit} directories. Watch less, or raise `memory_mb`"
                )
                raise OSError(errno.E2BIG, detail)
            try:
                self._add(folder)
                pending += await self._list_folders(folder, report) if self._recursive else []
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                if not folder:
                    raise

    def _add(self, folder: str) -> None:
        with acting_as(self._user):
            watch = libc.inotify_add_watch(self._fd, os.fsencode(os.path.join(self._root, folder)), MASK)
            if watch < 0:
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
        self._folders[watch] = folder

    async def _list_folders(self, folder: str, report: bool) -> list[str]:
        with acting_as(self._user):
            entries = os.scandir(os.path.join(self._root, folder))
        found = []
        with entries:
            for count, entry in enumerate(entries):
                if count % ENTRIES_PER_TURN == 0:
                    await asyncio.sleep(0)
                path = os.path.join(folder, entry.name)
                if report and not entry.name.startswith(UPLOAD_PREFIX):
                    self._report("create", path)
                if entry.is_dir(follow_symlinks=False) and entry.path not in UNWATCHED:
                    found.append(path)
        return found

    def _remove_tree(self, top: str) -> None:
        below = f"{top}/"
        for watch in [
            key for key, folder in self._folders.items() if folder == top or folder.startswith(below)
        ]:
            libc.inotify_rm_watch(self._fd, watch)
            del self._folders[watch]

    def _report(self, kind: str, path: str) -> None:
        is_unsent = self._first + len(self._queue) > self._delivered
        if is_unsent and self._queue[-1] == (kind, path):
            return
        if len(self._queue) >= MAX_QUEUED:
            raise self._overflow()
        self._queue.append((kind, path))
        self._changed.set()

    def _release(self) -> None:
        os.close(self._fd)
        self._folders.clear()

    def _overflow(self) -> Refusal:
        detail = f"The watch on {self._root} ended, because changes came faster than they were read."
        return Refusal("watch_failed", f"{detail} List the directory, and watch it again.")

    def _end(self, failure: Refusal) -> None:
        self._failure = self._failure or failure
        self._changed.set()
