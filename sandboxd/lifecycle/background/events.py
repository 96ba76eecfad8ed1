"""Deleting the events that are too old or too many."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from ...db import events
from ...db.tables import now
from ...errors import UnavailableError
from ..context import Context

PASSES = 6  # events are pruned once in this many reconcile intervals


async def prune_events_forever(ctx: Context) -> None:
    config, pruned_to = ctx.config, 0
    while True:
        await asyncio.sleep(PASSES * config.reconcile_interval)
        with suppress(UnavailableError):
            if await ctx.daemons.is_leader():
                oldest = now() - timedelta(seconds=config.events_max_age)
                pruned_to = await ctx.db(events.prune, pruned_to, config.events_max_entries, oldest)
