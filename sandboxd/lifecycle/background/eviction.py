"""The budget for kept containers."""

import asyncio
from functools import partial

from ...db import sandboxes
from ...db.tables import SandboxRow
from ...snapshots.slots import ExpiringSlot
from ..context import Context
from ..engines import was_made_elsewhere
from ..stop import evict

AT_ONCE = 2


class Budget:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._evicting: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def enforce(self) -> None:
        """Start evicting the least recently used. That needs the store, so the caller does not wait."""
        ctx, size = self._ctx, 0
        short = await ctx.disks.below_reserve()
        most = 0 if short else ctx.config.max_kept
        if short and ctx.repository.cache:
            await asyncio.to_thread(ctx.repository.cache.shrink_to, 0)
        self._evicting = {key: task for key, task in self._evicting.items() if not task.done()}
        kept = [row for row in await ctx.db(sandboxes.kept) if not was_made_elsewhere(ctx, row)]
        for count, row in enumerate(kept, 1):
            size += row.kept_bytes
            if (count > most or size > ctx.config.max_kept_mb << 20) and not ctx.is_locked(row.name):
                size -= row.kept_bytes
                if row.id not in self._evicting:
                    self._evicting[row.id] = ctx.in_background(f"evict {row.name}", self._evict(row))

    async def _evict(self, seen: SandboxRow) -> None:
        async with ExpiringSlot(self._slots) as turn:
            await self._ctx.ping_store()  # before the lock, so that a wake does not wait for a hung store
            with turn.waiting():
                await self._ctx.exclusively(seen.name, partial(_evict_if_unused, self._ctx, seen))


async def _evict_if_unused(ctx: Context, seen: SandboxRow) -> None:
    row = await ctx.db(sandboxes.by_id, seen.id)
    if row and row.generation == seen.generation:
        await evict(ctx, row)
