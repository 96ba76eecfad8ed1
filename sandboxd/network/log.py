"""Where sandboxes connected. Entries are stored in batches, since one install makes hundreds."""

import asyncio
import secrets
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from ..db import Database, connections
from ..db.tables import now
from ..errors import UnavailableError

BATCH_SECONDS = 1


class ConnectionLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._new: defaultdict[str, deque[dict[str, Any]]] = defaultdict(
            lambda: deque(maxlen=connections.KEPT)
        )
        self._any = asyncio.Event()
        self._storing = asyncio.Lock()

    def add(self, sandbox_id: str, **entry: object) -> None:
        self._new[sandbox_id].append(entry | {"id": secrets.token_hex(8), "at": now()})
        self._any.set()

    async def store(self) -> None:
        async with self._storing:
            self._any.clear()
            batch = {key: list(entries) for key, entries in self._new.items()}
            self._new.clear()
            if batch:
                await self._db(connections.add, batch)

    async def store_forever(self) -> None:
        while await self._any.wait():
            await asyncio.sleep(BATCH_SECONDS)
            with suppress(UnavailableError):  # a log is no reason to stop
                await self.store()
