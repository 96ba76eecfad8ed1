"""Letting starts take turns, so that the first of many is ready early and not with the last."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

MAX_WAIT = 2  # seconds, so that a slow start costs the others little


class Turns:
    def __init__(self, at_once: Callable[[], int]) -> None:
        self._at_once = at_once
        self._queue: dict[str, asyncio.Event] = {}  # by name, in order of arrival

    @asynccontextmanager
    async def take(self, name: str) -> AsyncIterator[None]:
        """Wait until few earlier starts are left, or for MAX_WAIT.

        The caller must hold the lock on the name. Blocks may nest, and the turn then ends with the inner one.
        """
        try:
            if name not in self._queue:
                turn = self._queue[name] = asyncio.Event()
                if len(self._queue) > self._at_once():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(turn.wait(), MAX_WAIT)
            yield
        finally:
            self._queue.pop(name, None)
            for turn in list(self._queue.values())[: self._at_once()]:
                turn.set()
