"""Removing kept containers, least recently used first, when they exceed their budget."""

import asyncio
from functools import partial

from ...db import sandboxes
from ...db.tables import SandboxRow
from ...snapshots.slots import ExpiringSlot
from ..containers import was_made_elsewhere
from ..context import Context
from ..stop import evict

MAX_CONCURRENT = 2


class Evictor:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._evicting: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def enforce_budget(self) -> None:
        """Start the evictions that are needed. They need the store, so this does not wait for them."""
        ctx, size = self._ctx, 0
        disk_is_low = await ctx.disks.below_reserve()
        max_count = 0 if disk_is_low else ctx.config.max_kept
        if disk_is_low and ctx.repository.cache:
            await asyncio.to_thread(ctx.repository.cache.shrink_to, 0)
        self._evicting = {key: task for key, task in self._evicting.items() if not task.done()}
        kept = [row for row in await ctx.db(sandboxes.kept) if not was_made_elsewhere(ctx, row)]
        for count, row in enumerate(kept, 1):
            size += row.kept_bytes
            over_budget = count > max_count or size > ctx.config.max_kept_mb << 20
            if over_budget and not ctx.sessions.is_locked(row.name):
                size -= row.kept_bytes
                if row.id not in self._evicting:
                    self._evicting[row.id] = ctx.tasks.background(f"evict {row.name}", self._evict(row))

    async def _evict(self, seen: SandboxRow) -> None:
        async with ExpiringSlot(self._slots) as slot:
            await self._ctx.ping_store()  # before the lock, so that a wake does not wait for a hung store
            with slot.waiting():
                await self._ctx.sessions.with_lock(seen.name, partial(_evict_if_unused, self._ctx, seen))


async def _evict_if_unused(ctx: Context, seen: SandboxRow) -> None:
    row = await ctx.db(sandboxes.by_id, seen.id)
    if row and row.generation == seen.generation:
        await evict(ctx, row)
