"""Collecting garbage in the store at an interval, and sooner when a disk is low on space."""

import asyncio
import logging
import time

from ...snapshots.maintenance.collection import collect
from ..context import Context
from ..unused import delete_expired_snapshots

log = logging.getLogger(__name__)

TICK = 1
FIRST_AFTER = 300  # seconds, so that a daemon that is restarted often still collects
LOW_DISK_INTERVAL = 60


async def collect_forever(ctx: Context) -> None:
    due = time.monotonic() + min(FIRST_AFTER, ctx.config.gc_interval)
    urgent_from = 0.0
    collection: asyncio.Task[None] | None = None
    while True:
        await asyncio.sleep(TICK)
        await ctx.disks.update_ballasts()
        if collection and not collection.done():
            continue
        now = time.monotonic()
        if now >= urgent_from and (folder := await ctx.disks.below_reserve()):
            log.warning("The disk of %s is below the reserve. Removing kept containers and garbage.", folder)
            ctx.needs_reconciling.set()
            due, urgent_from = now, now + LOW_DISK_INTERVAL
        if now >= due:
            due = now + ctx.config.gc_interval
            collection = ctx.tasks.background("collect garbage", _collect(ctx))


async def _collect(ctx: Context) -> None:
    await delete_expired_snapshots(ctx)
    report = await ctx.maintain(collect)
    if (expired := len(report.expired_snapshots)) or report.freed_bytes:
        log.info("Collected %d snapshots and %.1f MB", expired, report.freed_bytes / 1e6)
