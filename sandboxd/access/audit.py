"""Who changed what. Entries are stored in batches, so that no call waits for a write."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ..db import Database, audit
from ..db.tables import now
from ..errors import UnavailableError
from ..models import AuditEntry, Page

log = logging.getLogger(__name__)

BATCH_SECONDS = 1
MAX_WAITING = 10_000  # while the database is absent


class AuditTrail:
    def __init__(self, db: Database, max_entries: int, max_age: float) -> None:
        self._db, self._max_entries, self._max_age = db, max_entries, timedelta(seconds=max_age)
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING)
        self._any = asyncio.Event()
        self._storing = asyncio.Lock()

    def add(self, entry: dict[str, Any]) -> None:
        self._waiting.append(entry)
        self._any.set()

    async def search(
        self, since: datetime | None, cursor: str | None, limit: int, **equal: str | None
    ) -> Page[AuditEntry]:
        await self.store()
        oldest = now() - self._max_age
        since = min(max(since or oldest, oldest), now())
        rows, next_cursor = await self._db(audit.search, since, cursor, limit, **equal)
        items = [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
        return Page(items=items, next_cursor=next_cursor)

    async def store(self) -> None:
        async with self._storing:
            self._any.clear()
            if not (batch := list(self._waiting)):
                return
            self._waiting.clear()
            try:
                await self._db(audit.add, batch, self._max_entries, now() - self._max_age)
            except UnavailableError:
                self._waiting = deque([*batch, *self._waiting], MAX_WAITING)
                self._any.set()
                raise
            if len(batch) == MAX_WAITING:
                log.warning("The audit trail lacks entries from before %s: too many waited.", batch[0]["at"])

    async def store_forever(self) -> None:
        while await self._any.wait():
            await asyncio.sleep(BATCH_SECONDS)
            with suppress(UnavailableError):  # they wait for the next round
                await self.store()
