"""A place among the few that may work at once, which a slow guest cannot keep from the others."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

SLOT_SECONDS = 5


class ExpiringSlot:
    """It lapses once its holder has waited SLOT_SECONDS in all. The work goes on, and may `take` another."""

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places = places
        self._held = False
        self._left = 0.0

    async def __aenter__(self) -> Self:
        await self.take()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._give_up()

    async def take(self) -> None:
        if not self._held:
            await self._places.acquire()
            self._held, self._left = True, SLOT_SECONDS

    @contextmanager
    def waiting(self) -> Iterator[None]:
        began, timer = time.monotonic(), asyncio.get_running_loop().call_later(self._left, self._give_up)
        try:
            yield
        finally:
            timer.cancel()
            self._left -= time.monotonic() - began

    def _give_up(self) -> None:
        if self._held:
            self._held = False
            self._places.release()
