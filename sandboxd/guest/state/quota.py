"""Holding a sandbox to `disk_mb`, since the usual filesystems give Docker no quota.

What counts is the blocks of files that changed since the container was made. Adding them up takes a walk, so
in between we take every fall in the filesystem's free space to be ours, and walk when that passes the limit.
"""

import asyncio
import json
import os
import signal
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ..protocol.dirfd import Cursor
from ..protocol.layout import LOCAL
from ..system import pids
from ..system.files import filesystem_time
from ..system.mounts import Layers, unsaved
from ..system.spawn import Child
from ..system.workers import Workers
from .activity import Activity
from .failures import log

STATE = f"{LOCAL}/disk"
FASTEST = 2 << 30  # bytes a second; how often to look follows from it
SLACK = 1 << 20  # growth that a sandbox over its limit is allowed: logs, our journal
WALK_SECONDS = 300  # space that others free can hide ours


class Disk:
    def __init__(self, activity: Activity, workers: Workers, on_notice: Callable[[str], None]) -> None:
        self.limit: int | None = None
        self.used = 0
        """As of the last walk."""
        self._activity, self._workers, self._on_notice = activity, workers, on_notice
        self._walking = asyncio.Lock()
        self._walked_at = time.monotonic()
        self._pulse: str | None = None  # at the last walk
        self._watching: asyncio.Task[None] | None = None
        self._unpackers: set[int] = set()
        self._free = _free_bytes()
        try:
            with open(STATE) as file:
                self._born, most = json.load(file)
            self._most = 1 << 62 if most is None else int(most)
        except (OSError, ValueError, TypeError):
            self._born, self._most = filesystem_time() or time.time_ns(), 0
        self._save(None)  # after a crash it is unknown

    @property
    def over(self) -> bool:
        return self.limit is not None and self.used > self.limit

    def note_stop(self) -> None:
        self._save(self._at_most())

    def watch(self) -> None:
        """For as long as there are processes."""
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch())

    def note_unpacker(self, child: Child) -> None:
        """If the sandbox grows past its limit, end this process with SIGXFSZ before killing any other.

        `has_room` cannot stop an unpacker in time: it buffers its input, which may also be compressed.
        """
        self._unpackers.add(child.pid)
        child.exit_code.add_done_callback(lambda _: self._unpackers.discard(child.pid))

    async def check(self) -> str | None:
        """A notice, if the sandbox is over its limit."""
        if self._may_be_over():
            await self.measure()
        return self._notice() if self.over else None

    async def has_room(self, more: int) -> bool:
        if self._may_be_over(more):
            await self.measure()
            if self.limit is not None and self.used + more > self.limit:
                return False
        self.note_written(more)
        return True

    def note_written(self, size: int) -> None:
        """What we write ourselves is counted whatever the free space does."""
        self._most += size

    async def within_limit(self) -> None:
        """Nothing tells us of files that are deleted from a terminal, or by a command that goes on."""
        while self.over:
            await asyncio.sleep(1)
            if self.over:
                began = time.monotonic()
                await self.figure()
                if self.over:
                    await asyncio.sleep(10 * (time.monotonic() - began))

    async def figure(self) -> int:
        """For those who only look: no walk if nothing has run, nor more than one in two seconds."""
        unchanged = self._pulse and self._pulse == self._activity.pulse()
        if not unchanged and (not self._pulse or time.monotonic() - self._walked_at > 2):
            await self.measure()
        return self.used

    async def measure(self) -> None:
        async with self._walking:
            self._at_most()
            before, pulse = self._most, self._activity.pulse()
            self.used = await self._workers.run(_used_bytes, self._born)
            self._most = self.used + self._at_most() - before
            self._walked_at, self._pulse = time.monotonic(), pulse or "moving"

    def _may_be_over(self, more: int = 0) -> bool:
        return self.limit is not None and self._at_most() + more > self.limit

    def _at_most(self) -> int:
        free = _free_bytes()
        self._most += max(0, self._free - free)
        self._free = free
        return self._most

    async def _watch(self) -> None:
        while True:
            try:
                return await self._watch_processes()
            except Exception:
                log.exception("Watching the disk")
                await asyncio.sleep(5)

    async def _watch_processes(self) -> None:
        while self.limit is not None:
            await asyncio.sleep(min(5, max(0.05, (self.limit - self._at_most()) / FASTEST)))
            if self.limit is None or not pids.user_processes():
                return
            allowed = max(self.limit, self.used + SLACK)
            if self._at_most() > allowed:
                await self._enforce(allowed)
            elif time.monotonic() - self._walked_at > WALK_SECONDS:
                await self.figure()

    async def _enforce(self, allowed: int) -> None:
        if self._pulse and self._pulse == self._activity.pulse():  # it was someone else's writing
            self._most = self.used
            return
        began = time.monotonic()
        async with self._activity.freeze():  # or a fast writer would go on for the length of the walk
            await self.measure()
            if self.over and self.used > allowed:
                self._stop_writers()
                return
        await asyncio.sleep(2 * (time.monotonic() - began))  # a busy neighbour must not keep us frozen

    def _stop_writers(self) -> None:
        """End the uploads of archives, or else all processes."""
        everyone = pids.user_processes()
        if unpackers := [process for process in everyone if process.pid in self._unpackers]:
            self._unpackers.clear()
            pids.send(unpackers, signal.SIGXFSZ)
        else:
            self._on_notice("All processes were killed, since the sandbox grew past its `disk_mb`.")
            pids.send(everyone, signal.SIGKILL)

    def _notice(self) -> str:
        return (
            f"The sandbox holds {self.used >> 20} MB, and its `disk_mb` is {(self.limit or 0) >> 20}. "
            "Until you delete files or raise that, it can write only small ones."
        )

    def _save(self, most: int | None) -> None:
        with suppress(OSError):
            with open(f"{STATE}.new", "w") as file:
                json.dump([self._born, most], file)
            os.replace(f"{STATE}.new", STATE)


def _free_bytes() -> int:
    status = os.statvfs("/")
    return status.f_bfree * status.f_frsize


def _status(folder: int, name: str, born: int) -> os.stat_result:
    status = os.lstat(name, dir_fd=folder)
    if status.st_ctime_ns >= born and status.st_size > status.st_blocks * 512 + SLACK:
        # On FUSE, a file that is being written gets its count of blocks only when someone closes it.
        os.close(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))
        return os.lstat(name, dir_fd=folder)
    return status


def _ctime(folder: int, name: str) -> int:
    return os.lstat(name, dir_fd=folder).st_ctime_ns


def _used_bytes(born: int) -> int:
    used, linked, folders = 0, dict[tuple[int, int], int](), [""]
    layers = Layers()
    with closing(Cursor()) as cursor:
        while folders:
            folder = folders.pop()
            with suppress(OSError):
                for name in os.listdir(fd := cursor.open(folder)):
                    if (path := f"{folder}/{name}") in unsaved():
                        continue
                    try:
                        status = _status(fd, name, born)
                        old = stat.S_ISDIR(status.st_mode) and status.st_ctime_ns < born
                        if old and layers.refresh(fd, path, status) and _ctime(fd, name) < born:
                            continue
                    except OSError:
                        continue
                    size = status.st_blocks * 512 if status.st_ctime_ns >= born else 0
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
                    elif status.st_nlink > 1:
                        linked[status.st_dev, status.st_ino], size = size, 0
                    used += size
    return used + sum(linked.values()) + pids.deleted_open_bytes()
