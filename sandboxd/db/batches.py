"""Writing log entries to the database in batches, so that no call waits for a write."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..errors import UnavailableError

BATCH_SECONDS = 1

Batch = dict[str, list[dict[str, Any]]]


class BatchWriter:
    """Queues entries in groups. While the database is down, the newest `limit` of each group stay queued."""

    def __init__(self, write: Callable[[Batch], Awaitable[None]], limit: int) -> None:
        self._write = write
        self._queues: defaultdict[str, deque[dict[str, Any]]] = defaultdict(lambda: deque(maxlen=limit))
        self._pending = asyncio.Event()
        self._flushing = asyncio.Lock()

    def queue(self, group: str, entry: dict[str, Any]) -> None:
        self._queues[group].append(entry)
        self._pending.set()

    async def flush(self) -> None:
        async with self._flushing:
            self._pending.clear()
            if not (batch := self._take()):
                return
            try:
                await self._write(batch)
            except UnavailableError:
                newer = self._take()
                for group, entries in [*batch.items(), *newer.items()]:
                    self._queues[group].extend(entries)
                self._pending.set()
                raise

    async def flush_forever(self) -> None:
        while await self._pending.wait():
            await asyncio.sleep(BATCH_SECONDS)
            with suppress(UnavailableError):
                await self.flush()

    def _take(self) -> Batch:
        batch = {group: list(entries) for group, entries in self._queues.items()}
        self._queues.clear()
        return batch
