"""Limits on concurrent work that neither a slow guest nor a large transfer can block for long."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

SLOT_SECONDS = 5
LARGE_TRANSFER = 8 << 20
FEW_CORES = (os.cpu_count() or 1) < 4
YIELD_SECONDS, MAX_REST = 0.25, 0.05


class Lanes:
    """Two sets of slots, so that a small transfer never queues behind large ones.

    A transfer starts in the `small` lane, and moves to the `large` lane once it has passed LARGE_TRANSFER.
    """

    def __init__(self, small: int, large: int) -> None:
        self.small, self.large = asyncio.Semaphore(small), asyncio.Semaphore(large)
        self._yield_until = 0.0

    def note_call(self) -> None:
        """Tell that a user is waiting for something else."""
        self._yield_until = time.monotonic() + YIELD_SECONDS

    async def give_way(self, worked_since: float) -> None:
        """While users make calls, rest twice as long as the last step took, to leave them a core."""
        if FEW_CORES and (now := time.monotonic()) < self._yield_until:
            await asyncio.sleep(min(2 * (now - worked_since), MAX_REST))


class ExpiringSlot:
    """Holds a slot of a semaphore until its holder has spent `seconds` in total inside `waiting`.

    When the slot expires, the holder's work is not interrupted. It can `take` a slot again.
    """

    def __init__(self, semaphore: asyncio.Semaphore, seconds: float | None = None) -> None:
        self._semaphore, self._seconds = semaphore, seconds or SLOT_SECONDS
        self._held = False
        self._seconds_left = 0.0

    async def __aenter__(self) -> Self:
        await self.take()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release()

    async def take(self) -> None:
        """Acquire a slot with a fresh time limit, unless one is still held."""
        if not self._held:
            await self._semaphore.acquire()
            self._held, self._seconds_left = True, self._seconds

    async def move_to(self, semaphore: asyncio.Semaphore) -> None:
        """Give up the slot, and take one of another semaphore."""
        self._release()
        self._semaphore = semaphore
        await self.take()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time spent in this block against the slot's time limit."""
        began = time.monotonic()
        timer = asyncio.get_running_loop().call_later(self._seconds_left, self._release)
        try:
            yield
        finally:
            timer.cancel()
            self._seconds_left -= time.monotonic() - began

    def _release(self) -> None:
        if self._held:
            self._held = False
            self._semaphore.release()
