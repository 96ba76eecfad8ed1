"""Waiting for new events, which any daemon may have stored."""

import asyncio
import time

from ..db import Database, events

POLL_SECONDS = 0.25


class EventFeed:
    """Polls the database only while somebody waits, and shares each query among all who do."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._latest, self._polled_at = 0, 0.0

    async def wait_past(self, position: int) -> None:
        """Return once there is an event with a greater id than `position`."""
        while self._latest <= position:
            if time.monotonic() >= self._polled_at + POLL_SECONDS:
                self._polled_at = time.monotonic()
                self._latest = max(await self._db(events.latest_id), self._latest)
            else:
                await asyncio.sleep(self._polled_at + POLL_SECONDS - time.monotonic() + 0.005)
