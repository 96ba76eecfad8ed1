"""Deleting sandboxes that have not been used for their `delete_after`."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from functools import partial

from ...db import sandboxes
from ...db.tables import now
from ...errors import UnavailableError
from ...snapshots.slots import ExpiringSlot
from ...tasks import wait_at_most
from ..context import Context
from ..settings import settings_of
from ..unused import delete_if_unused

SHORTEST_WAIT, LONGEST_WAIT = 1, 60  # seconds between two passes
RETRY_SECONDS = 30
MAX_CONCURRENT = 4


class Expiry:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._deleting: set[str] = set()
        self._not_before: dict[tuple[str, float], float] = {}  # by name and `delete_after`
        self._slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def run_forever(self) -> None:
        changed = self._ctx.expiry_changed
        while True:
            changed.clear()
            wait = float(RETRY_SECONDS)
            with suppress(UnavailableError):
                wait = await self._start_deletions()
            await asyncio.sleep(SHORTEST_WAIT)
            await wait_at_most(changed, wait - SHORTEST_WAIT)

    async def _start_deletions(self) -> float:
        """Begin to delete the sandboxes that are due, and return the seconds until the next is."""
        self._not_before = {key: at for key, at in self._not_before.items() if at > time.monotonic()}
        wait = float(LONGEST_WAIT)
        for name, seconds, unused_since in await self._ctx.db(sandboxes.expiring):
            if (left := self._time_left(name, seconds, unused_since)) > 0:
                wait = min(wait, left)
            elif name not in self._deleting:
                self._deleting.add(name)
                self._ctx.tasks.background(f"delete the expired sandbox {name}", self._delete(name, seconds))
        return wait

    def _time_left(self, name: str, seconds: float, unused_since: datetime) -> float:
        if session := self._ctx.sessions.get(name):
            unused_since = max(unused_since, session.last_used_at)
        postponed = self._not_before.get((name, seconds), 0) - time.monotonic()
        return max(postponed, seconds - (now() - unused_since).total_seconds())

    async def _delete(self, name: str, seconds: float) -> None:
        wait = float(RETRY_SECONDS)
        try:
            async with ExpiringSlot(self._slots) as slot:
                with slot.waiting():
                    wait = await self._ctx.sessions.with_lock(name, partial(_delete_if_due, self._ctx, name))
        finally:
            self._not_before[name, seconds] = time.monotonic() + wait
            self._deleting.discard(name)
            if wait:
                self._ctx.expiry_changed.set()


async def _delete_if_due(ctx: Context, name: str) -> float:
    """Check again under the lock. Returns the seconds until the next check, or 0 if none is needed."""
    row = await ctx.db(sandboxes.find, name)
    if not row or not (seconds := settings_of(row).delete_after):
        return 0
    if row.expiry_from and (left := seconds - (now() - row.expiry_from).total_seconds()) > 0:
        return left
    return await delete_if_unused(ctx, row, seconds, "expired")
