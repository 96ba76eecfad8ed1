"""Enforces `disk_mb`, since the usual filesystems give Docker no quota.

Usage is the blocks of the files that changed since the container was created. Measuring it takes a walk of
the filesystem. Between walks there is an upper estimate, which charges every fall in the filesystem's free
space to this sandbox. A walk happens when that estimate passes the limit. The fall may be a neighbour's
doing, so processes are frozen for the walk, and calls wait for it, only if the sandbox has itself written
enough.
"""

import asyncio
import json
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from ..protocol.layout import LOCAL
from ..system import pids
from ..system.concurrency import Workers
from ..system.files import filesystem_time, write_atomically
from ..system.spawn import Child
from .activity import Activity
from .failures import log
from .usage import LARGE_FILE, measure_usage, release_unwritten

STATE_FILE = f"{LOCAL}/disk"
MAX_WRITE_SPEED = 2 << 30  # bytes a second, assumed in choosing how often to check
SLACK = 1 << 20  # a sandbox over its limit may still grow this much, for logs and the journal
WALK_SECONDS = 300  # walk this often anyway, since space that others free can hide growth
MAX_OVERSHOOT = 256 << 20  # by writing between two checks; more than this comes from `fallocate`
BRIEF_WAIT = 0.25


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
        self._known, self._written_before = self._estimate, 0  # the usage and the bytes written at one moment
        self._preallocated: list[str] = []
        self._grew_unwritten = False  # whether the usage has grown by more than was written
        self._background_walk: asyncio.Task[None] | None = None
        self._save(None)  # so that after a crash the estimate is unknown, which forces a walk

    @property
    def is_over(self) -> bool:
        return self.limit is not None and self.used > self.limit

    async def set_limit(self, limit: int | None) -> None:
        """Set the limit, and measure now if it may be passed, or an existing excess would count as growth.

        Space that neighbours free can hide growth from the estimate, so the sandbox's own writes count too.
        """
        self.limit = limit
        if limit is not None and (self._update_estimate() > limit or self._may_have_written_past(limit)):
            await self._measure_and_release()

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
        await self._measure_if_near(0)
        if not self.is_over:
            return None
        return (
            f"The sandbox holds {self.used >> 20} MB, and its `disk_mb` is {(self.limit or 0) >> 20}. "
            "Until you delete files or raise that, it can write only small ones."
        )

    async def has_room(self, size: int) -> bool:
        """Check whether `size` more bytes fit, and if so, count them as written."""
        await self._measure_if_near(size)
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
            before, fingerprint, written = self._estimate, self._activity.fingerprint(), pids.bytes_written()
            self.used, self._preallocated = await self._workers.run(measure_usage, self._created_ns)
            self._grew_unwritten |= self.used - self._known - (written - self._written_before) > LARGE_FILE
            self._known, self._written_before = self.used, written
            self._estimate = self.used + self._update_estimate() - before
            self._walked_at = time.monotonic()
            self._fingerprint = fingerprint or "busy"  # equals no fingerprint

    def _is_unchanged(self) -> bool:
        """Whether nothing in the sandbox has run since the last walk."""
        return self._fingerprint is not None and self._fingerprint == self._activity.fingerprint()

    async def _measure_if_near(self, size: int) -> None:
        """Walk if `size` more bytes may pass the limit.

        If our writes do not explain that, wait only briefly.
        """
        if self.limit is None or self._update_estimate() + size <= self.limit:
            return
        if self._may_have_written_past(self.limit - size):
            await self._measure_and_release()
        elif not self._background_walk or self._background_walk.done():
            self._background_walk = asyncio.create_task(self._measure_and_release())
            await asyncio.wait([self._background_walk], timeout=BRIEF_WAIT)
        if self._background_walk and self.is_over:  # it may be giving space back
            await asyncio.wait([self._background_walk])

    def _may_have_written_past(self, size: int) -> bool:
        """Judge by the sandbox's own write calls. Those miss mmap and `fallocate`, and include pipes."""
        return self._known + pids.bytes_written() - self._written_before > size

    async def _measure_and_release(self) -> None:
        await self.measure()
        if self._must_release():
            async with self._activity.freeze():
                await self._release()

    def _must_release(self) -> bool:
        """Whether `fallocate` has taken the sandbox past its limit. Zeros that it really wrote stay."""
        is_far_over = self.used > (self.limit or 0) + MAX_OVERSHOOT
        return self.is_over and bool(self._preallocated) and (self._grew_unwritten or is_far_over)

    async def _release(self) -> None:
        """Give back the space that files have reserved and not written. Processes must be frozen."""
        before, self._grew_unwritten = self.used, False
        await self._workers.run(release_unwritten, self._preallocated)
        await self.measure()
        if (freed := before - self.used) > SLACK:
            self._on_notice(
                f"Files had reserved {freed >> 20} MB, more than `disk_mb` allows. "
                "That space was given back, and their content is unchanged."
            )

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
        """Measure, and stop the writers if the sandbox has grown past `allowed`."""
        if self._is_unchanged():  # something outside the sandbox took the space
            self._estimate = self.used
            return
        began = time.monotonic()
        if await self._seems_over(allowed):
            async with self._activity.freeze():  # or a fast writer would go on writing during the walk
                await self.measure()
                if self._must_release():
                    await self._release()
                if self.is_over and self.used > allowed:
                    self._stop_writers()
                    return
        await asyncio.sleep(2 * (time.monotonic() - began))  # a busy neighbour must not keep us walking

    async def _seems_over(self, allowed: int) -> bool:
        """Walk while processes run, but answer at once when they have written enough to pass `allowed`."""
        walk: asyncio.Task[None] | None = None
        while not self._may_have_written_past(allowed):
            walk = self._background_walk = walk or asyncio.create_task(self.measure())
            if (await asyncio.wait([walk], timeout=0.05))[0]:
                walk.result()
                return self.used > allowed
        return True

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
