"""Enforces `disk_mb`, since the usual filesystems give Docker no quota.

Usage is the blocks of the files that changed since the container was created. Measuring it takes a walk of
the filesystem. Between walks there is an upper estimate, which charges every fall in the filesystem's free
space to this sandbox. A walk happens when that estimate passes the limit.
"""

import asyncio
import json
import math
import os
import signal
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ..protocol.dirfd import Cursor
from ..protocol.layout import LOCAL
from ..system import pids
from ..system.concurrency import Workers
from ..system.files import filesystem_time, write_atomically
from ..system.mounts import Layers, unsaved
from ..system.spawn import Child
from .activity import Activity
from .failures import log

STATE_FILE = f"{LOCAL}/disk"
MAX_WRITE_SPEED = 2 << 30  # bytes a second, assumed in choosing how often to check
SLACK = 1 << 20  # a sandbox over its limit may still grow this much, for logs and the journal
WALK_SECONDS = 300  # walk this often anyway, since space that others free can hide growth


class DiskQuota:
    def __init__(self, activity: Activity, workers: Workers, on_notice: Callable[[str], None]) -> None:
        self.limit: int | None = None
        self.used = 0
        """The bytes in use at the last walk."""
        self._activity, self._workers, self._on_notice = activity, workers, on_notice
        self._walk_lock = asyncio.Lock()
        self._walked_at = time.monotonic()
        self._fingerprint: str | None = None  # at the last walk
        self._watcher: asyncio.Task[None] | None = None
        self._unpackers: set[int] = set()
        self._free = _free_bytes()
        try:
            with open(STATE_FILE) as file:
                self._created_ns, estimate = json.load(file)
            self._estimate = 1 << 62 if estimate is None else int(estimate)
        except (OSError, ValueError, TypeError):
            self._created_ns, self._estimate = filesystem_time() or time.time_ns(), 0
        self._save(None)  # so that after a crash the estimate is unknown, which forces a walk

    @property
    def is_over(self) -> bool:
        return self.limit is not None and self.used > self.limit

    def save_estimate(self) -> None:
        """Save the estimate at a stop, so that the container's next guest need not walk."""
        self._save(self._update_estimate())

    def watch(self) -> None:
        """Enforce the limit in the background, for as long as there are user processes."""
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    def note_unpacker(self, child: Child) -> None:
        """If the sandbox grows past its limit, end this process with SIGXFSZ before killing any other.

        `has_room` cannot stop an unpacker in time: it buffers its input, which may also be compressed.
        """
        self._unpackers.add(child.pid)
        child.exit_code.add_done_callback(lambda _: self._unpackers.discard(child.pid))

    async def check(self) -> str | None:
        """Return a notice for the user if the sandbox is over its limit. Walks only if it may be over."""
        if self._may_be_over():
            await self.measure()
        if not self.is_over:
            return None
        return (
            f"The sandbox holds {self.used >> 20} MB, and its `disk_mb` is {(self.limit or 0) >> 20}. "
            "Until you delete files or raise that, it can write only small ones."
        )

    async def has_room(self, size: int) -> bool:
        """Check whether `size` more bytes fit, and if so, count them as written."""
        if self._may_be_over(size):
            await self.measure()
            if self.limit is not None and self.used + size > self.limit:
                return False
        self.note_written(size)
        return True

    def note_written(self, size: int) -> None:
        """Add the guest's own writes to the estimate, whatever the free space does."""
        self._estimate += size

    async def wait_within_limit(self) -> None:
        """Wait until the sandbox is within its limit.

        This polls, since nothing reports files that a terminal or a running command deletes.
        """
        while self.is_over:
            await asyncio.sleep(1)
            await self._activity.wait_until_running()
            if self.is_over:
                began = time.monotonic()
                await self.recent_usage()
                if self.is_over:
                    await asyncio.sleep(10 * (time.monotonic() - began))

    async def recent_usage(self) -> int:
        """Return the usage. Walks at most once in two seconds or in a pause, and not if nothing has run."""
        if self._is_unchanged() or self._walked_at > (self._activity.clock.stopped_at or math.inf):
            return self.used
        if not self._fingerprint or time.monotonic() - self._walked_at > 2:
            await self.measure()
        return self.used

    async def measure(self) -> None:
        """Walk the filesystem, and reset the estimate to the result plus any growth during the walk."""
        async with self._walk_lock:
            self._update_estimate()
            before, fingerprint = self._estimate, self._activity.fingerprint()
            self.used = await self._workers.run(_used_bytes, self._created_ns)
            self._estimate = self.used + self._update_estimate() - before
            self._walked_at = time.monotonic()
            self._fingerprint = fingerprint or "busy"  # equals no fingerprint

    def _is_unchanged(self) -> bool:
        """Whether nothing in the sandbox has run since the last walk."""
        return self._fingerprint is not None and self._fingerprint == self._activity.fingerprint()

    def _may_be_over(self, size: int = 0) -> bool:
        return self.limit is not None and self._update_estimate() + size > self.limit

    def _update_estimate(self) -> int:
        """Add any fall in free space to the estimate, and return the estimate."""
        free = _free_bytes()
        self._estimate += max(0, self._free - free)
        self._free = free
        return self._estimate

    async def _watch(self) -> None:
        while True:
            try:
                return await self._watch_processes()
            except Exception:
                log.exception("Watching the disk")
                await asyncio.sleep(5)

    async def _watch_processes(self) -> None:
        while self.limit is not None:
            await asyncio.sleep(min(5, max(0.05, (self.limit - self._update_estimate()) / MAX_WRITE_SPEED)))
            await self._activity.wait_until_running()
            if self.limit is None or not pids.user_processes():
                return
            allowed = max(self.limit, self.used + SLACK)
            if self._update_estimate() > allowed:
                await self._enforce(allowed)
            elif time.monotonic() - self._walked_at > WALK_SECONDS:
                await self.recent_usage()

    async def _enforce(self, allowed: int) -> None:
        """Measure with processes frozen, and stop the writers if the sandbox has grown past `allowed`."""
        if self._is_unchanged():  # something outside the sandbox took the space
            self._estimate = self.used
            return
        began = time.monotonic()
        async with self._activity.freeze():  # or a fast writer would go on writing during the walk
            await self.measure()
            if self.is_over and self.used > allowed:
                self._stop_writers()
                return
        await asyncio.sleep(2 * (time.monotonic() - began))  # a busy neighbour must not keep us frozen

    def _stop_writers(self) -> None:
        """End the processes that unpack archives, or all processes if there are none."""
        processes = pids.user_processes()
        if unpackers := [process for process in processes if process.pid in self._unpackers]:
            self._unpackers.clear()
            pids.send(unpackers, signal.SIGXFSZ)
        else:
            self._on_notice("All processes were killed, since the sandbox grew past its `disk_mb`.")
            pids.send(processes, signal.SIGKILL)

    def _save(self, estimate: int | None) -> None:
        with suppress(OSError):
            write_atomically(STATE_FILE, json.dumps([self._created_ns, estimate]).encode())


def _free_bytes() -> int:
    status = os.statvfs("/")
    return status.f_bfree * status.f_frsize


def _lstat_with_blocks(folder: int, name: str, created_ns: int) -> os.stat_result:
    """Do an lstat whose count of blocks is up to date.

    On FUSE, a file that is being written gets its count of blocks only when someone closes it.
    """
    status = os.lstat(name, dir_fd=folder)
    if status.st_ctime_ns >= created_ns and status.st_size > status.st_blocks * 512 + SLACK:
        os.close(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))
        return os.lstat(name, dir_fd=folder)
    return status


def _used_bytes(created_ns: int) -> int:
    """Sum the blocks of all entries that changed since `created_ns`, and of deleted open files."""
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
                        status = _lstat_with_blocks(fd, name, created_ns)
                        is_old_folder = stat.S_ISDIR(status.st_mode) and status.st_ctime_ns < created_ns
                        can_skip = is_old_folder and layers.refresh(fd, path, status)
                        if can_skip and os.lstat(name, dir_fd=fd).st_ctime_ns < created_ns:
                            continue
                    except OSError:
                        continue
                    size = status.st_blocks * 512 if status.st_ctime_ns >= created_ns else 0
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
                    elif status.st_nlink > 1:
                        linked[status.st_dev, status.st_ino] = size  # counted once for all its names
                        continue
                    used += size
    return used + sum(linked.values()) + pids.deleted_open_bytes()
