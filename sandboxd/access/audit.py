"""The audit trail: which token changed what, and when."""

import logging
from datetime import datetime, timedelta
from typing import Any

from ..db import Database, audit
from ..db.batches import Batch, BatchWriter
from ..db.tables import now
from ..models import AuditEntry, Page

log = logging.getLogger(__name__)

MAX_QUEUED = 10_000


class AuditTrail(BatchWriter):
    def __init__(self, db: Database, max_entries: int, max_age: float) -> None:
        super().__init__(self._insert, MAX_QUEUED)
        self._db, self._max_entries, self._max_age = db, max_entries, timedelta(seconds=max_age)

    def add(self, entry: dict[str, Any]) -> None:
        self.queue("", entry)

    async def search(
        self, since: datetime | None, cursor: str | None, limit: int, **equal: str | None
    ) -> Page[AuditEntry]:
        await self.flush()
        oldest = now() - self._max_age
        since = min(max(since or oldest, oldest), now())
        rows, next_cursor = await self._db(audit.search, since, cursor, limit, **equal)
        items = [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
        return Page(items=items, next_cursor=next_cursor)

    async def _insert(self, batch: Batch) -> None:
        [entries] = batch.values()
        await self._db(audit.add, entries, self._max_entries, now() - self._max_age)
        if len(entries) == MAX_QUEUED:
            log.warning("The audit queue was full, so entries from before %s are lost.", entries[0]["at"])
