"""Tracks whether the sandbox is in use, and holds the seal and the pause, which both refuse new work.

There are two timers. "Use" is a call from a user, and `max_unattended` counts from the last one. "Work" also
includes running commands and CPU load, and `idle_timeout` counts from the last work.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from hashlib import blake2b
from typing import Any

from ..protocol.wire import Refusal
from ..system import cgroup
from ..system.clock import Clock
from ..system.concurrency import TaskSet
from ..system.freezer import frozen, run_counters
from ..system.pids import user_processes

BUSY_CPU = 0.02  # of one core, averaged over the idle timeout


class Activity:
    def __init__(self) -> None:
        self.calls = TaskSet()
        self.running_commands = 0
        self.service_pids: Callable[[], set[int]] = set
        self._cpu_by_pid: dict[int, float] = {}
        self.sealed = False
        self.file_lock = asyncio.Lock()
        """Held by a call while it changes files in several steps, and by a freeze."""
        self._thawed = asyncio.Event()
        self._thawed.set()
        self.last_freeze_seconds = 0.0
        self.clock = Clock()
        self._pause = AsyncExitStack()
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        self.note_use()

    @property
    def paused(self) -> bool:
        return not self._unpaused.is_set()

    async def pause(self) -> None:
        """Refuse new calls, stop the clock, and stop all processes until `resume`."""
        if self.paused:
            return
        self._unpaused.clear()
        self.clock.stop()
        try:
            async with self.file_lock:  # a freeze that ended later would continue the processes
                await self._pause.enter_async_context(frozen())
        except BaseException:
            await self.resume()
            raise

    async def resume(self) -> None:
        await self._pause.aclose()
        self.clock.start()
        self._unpaused.set()

    async def wait_until_running(self) -> None:
        """Wait out a freeze or a pause. Call this before starting a process of the guest's own accord."""
        while self.paused or not self._thawed.is_set():
            await self._unpaused.wait()
            await self._thawed.wait()

    @asynccontextmanager
    async def freeze(self) -> AsyncIterator[None]:
        """Keep files from changing during the block: processes are stopped, and new calls wait."""
        async with self.file_lock:
            self._thawed.clear()
            began = time.monotonic()
            try:
                async with frozen():
                    yield
            finally:
                self._thawed.set()
                self.last_freeze_seconds = time.monotonic() - began

    def fingerprint(self) -> str | None:
        """Return the activity fingerprint, or None while a call or a process is running.

        Two fingerprints are equal only if nothing can have changed a file between them.
        """
        counters = None if self.calls else run_counters()
        if not counters:
            return None
        return blake2b(repr([self.last_use, counters]).encode(), digest_size=8).hexdigest()

    async def wait_until_thawed(self) -> None:
        while not self._thawed.is_set():
            await self._thawed.wait()

    @asynccontextmanager
    async def track_call(self) -> AsyncIterator[None]:
        """Count the current task as a call in progress. Waits out a freeze, and refuses if sealed or paused.

        The daemon retries a refused call after it has woken the sandbox.
        """
        await self.wait_until_thawed()
        if self.sealed or self.paused:
            raise Refusal("sealed", "The sandbox is stopping or paused.")
        task = asyncio.current_task()
        assert task
        self.calls.add(task)
        try:
            yield
        finally:
            self.calls.discard(task)
            self.note_use()

    def start_tracked(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that counts as a call in progress, and may outlive the call that started it."""
        task = self.calls.start(coroutine)
        task.add_done_callback(lambda _: self.note_use())
        return task

    def note_use(self) -> None:
        """Restart both timers."""
        self.last_use = time.monotonic()
        self.note_work()

    def note_work(self) -> None:
        """Restart the idle timer."""
        self._last_work = time.monotonic()
        self._cpu_at_last_work = cgroup.user_cpu_seconds()

    def seconds_until_idle(self, idle_timeout: float, max_unattended: float) -> float:
        """Return how long to wait before the next idle check, or zero if the sandbox is idle now."""
        now = time.monotonic()
        if self.calls:
            return max(idle_timeout, 1)
        unattended_left = self.last_use + max_unattended - now
        if unattended_left <= 0:
            return max(0, self.last_use + idle_timeout - now)
        quiet_for = now - self._last_work
        if quiet_for < idle_timeout:
            return min(idle_timeout - quiet_for, unattended_left)
        if self.running_commands or self._cpu_without_services() > BUSY_CPU * quiet_for:
            self.note_work()
            return min(max(idle_timeout, 1), unattended_left)
        return 0

    def _cpu_without_services(self) -> float:
        """Return the CPU seconds that processes other than services used since the last work."""
        spent, services = cgroup.user_cpu_seconds() - self._cpu_at_last_work, self.service_pids()
        others = {p.pid: p.cpu_seconds for p in user_processes() if p.pid not in services}
        before, self._cpu_by_pid = self._cpu_by_pid, others
        if others and not services:
            return spent  # this includes processes that have ended
        return min(spent, sum(max(0, seconds - before.get(pid, 0)) for pid, seconds in others.items()))
