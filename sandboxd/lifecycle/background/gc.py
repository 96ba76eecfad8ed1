"""Collecting garbage unasked: at an interval, and sooner when the disk is short."""

import asyncio
import logging
import time

from ...snapshots.maintenance.collection import collect
from ..context import Context

log = logging.getLogger(__name__)

TICK = 1
FIRST_AFTER = 300  # a daemon that is restarted often must still collect
SHORT_DISK_INTERVAL = 60


async def collect_forever(ctx: Context) -> None:
    due = time.monotonic() + min(FIRST_AFTER, ctx.config.gc_interval)
    urgent_from = 0.0
    collection: asyncio.Task[None] | None = None
    while True:
        await asyncio.sleep(TICK)
        await ctx.disks.tend_ballasts()
        if collection and not collection.done():
            continue
        now = time.monotonic()
        if now >= urgent_from and (folder := await ctx.disks.below_reserve()):
            log.warning("The disk of %s is below the reserve. Removing kept containers and garbage.", folder)
            ctx.needs_reconciling.set()
            due, urgent_from = now, now + SHORT_DISK_INTERVAL
        if now >= due:
            due = now + ctx.config.gc_interval
            collection = ctx.in_background("collect garbage", _collect(ctx))


async def _collect(ctx: Context) -> None:
    result = await ctx.maintain(collect, lambda progress: None)
    if result.expired_snapshots or result.freed_bytes:
        log.info(
            "Collected %d snapshots and %.1f MB", len(result.expired_snapshots), result.freed_bytes / 1e6
        )
