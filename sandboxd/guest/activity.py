"""Whether the sandbox is in use, and the seal that keeps new work out while it stops."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import blake2b
from typing import Any

from . import cgroup
from .freezing import frozen, movements
from .processes import user_processes
from .wire import Peer, Refusal

BUSY_CPU = 0.02  # of one core, averaged over the idle timeout


class Activity:
    def __init__(self) -> None:
        self.calls: set[asyncio.Task[Any]] = set()
        self.running_commands = 0
        self.sealed_by: Peer | None = None
        self.steady = asyncio.Lock()
        """Held by a call while it changes files in several steps, and by a freeze."""
        self._thawed = asyncio.Event()
        self._thawed.set()
        self.note_use()

    @asynccontextmanager
    async def freeze(self) -> AsyncIterator[None]:
        """Nothing changes files meanwhile: processes are stopped, and new calls wait."""
        async with self.steady:
            self._thawed.clear()
            try:
                async with frozen():
                    yield
            finally:
                self._thawed.set()

    def pulse(self) -> str | None:
        """The same twice only if nothing can have changed a file in between. None while something may."""
        moves = None if self.calls else movements()
        return blake2b(repr([self.last_use, moves]).encode(), digest_size=8).hexdigest() if moves else None

    @asynccontextmanager
    async def call(self) -> AsyncIterator[None]:
        while not self._thawed.is_set():
            await self._thawed.wait()
        if self.sealed_by:
            raise Refusal("sealed", "The sandbox is stopping.")
        task = asyncio.current_task()
        assert task
        self.calls.add(task)
        try:
            yield
        finally:
            self.calls.discard(task)
            self.note_use()

    def note_use(self) -> None:
        self.last_use = time.monotonic()
        self.note_work()

    def note_work(self) -> None:
        """Start the idle clock again."""
        self._last_work = time.monotonic()
        self._cpu_then = _user_cpu()

    def idle_in(self, idle_timeout: float, max_unattended: float) -> float:
        """How long until it is worth asking again; zero if the sandbox is idle now."""
        now = time.monotonic()
        if self.calls:
            return max(idle_timeout, 1)
        unattended_left = self.last_use + max_unattended - now
        if unattended_left <= 0:
            return max(0, self.last_use + idle_timeout - now)
        quiet_for = now - self._last_work
        if quiet_for < idle_timeout:
            return min(idle_timeout - quiet_for, unattended_left)
        if self.running_commands or (
            _user_cpu() - self._cpu_then > BUSY_CPU * quiet_for and user_processes()
        ):
            self.note_work()
            return min(max(idle_timeout, 1), unattended_left)
        return 0


def _user_cpu() -> float:
    return cgroup.cpu_seconds() - time.process_time()
