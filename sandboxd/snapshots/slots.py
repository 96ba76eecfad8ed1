"""A semaphore slot that is released after a long wait, so that a slow guest cannot block other work."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

SLOT_SECONDS = 5


class ExpiringSlot:
    """Holds a slot of a semaphore until its holder has spent SLOT_SECONDS in total inside `waiting`.

    When the slot expires, the holder's work is not interrupted. It can `take` a slot again.
    """

    def __init__(self, semaphore: asyncio.Semaphore) -> None:
        self._semaphore = semaphore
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
            self._held, self._seconds_left = True, SLOT_SECONDS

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
