"""A clock that stands still while the sandbox is paused, so that no timeout runs out because of a pause."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Clock:
    def __init__(self) -> None:
        self.stopped_at: float | None = None
        self._skipped = 0.0
        self._deadlines: dict[asyncio.Timeout, float] = {}

    def now(self) -> float:
        return (self.stopped_at or time.monotonic()) - self._skipped

    def stop(self) -> None:
        self.stopped_at = self.stopped_at or time.monotonic()
        self._schedule(*self._deadlines)

    def start(self) -> None:
        self._skipped += time.monotonic() - (self.stopped_at or time.monotonic())
        self.stopped_at = None
        self._schedule(*self._deadlines)

    @asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, on this clock."""
        async with asyncio.timeout(None) as timeout:
            if seconds is not None:
                self._deadlines[timeout] = self.now() + seconds
                self._schedule(timeout)
            try:
                yield
            finally:
                self._deadlines.pop(timeout, None)

    def _schedule(self, *timeouts: asyncio.Timeout) -> None:
        offset = asyncio.get_running_loop().time() - self.now()
        for timeout in timeouts:
            if not timeout.expired():
                timeout.reschedule(None if self.stopped_at else self._deadlines[timeout] + offset)
