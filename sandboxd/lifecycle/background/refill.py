"""Refilling the pool of warm containers, without slowing down sandboxes that are starting."""

import asyncio
import logging
from contextlib import suppress

from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ..context import Context
from ..pool import BACKGROUND_DELAY
from ..settings import default_limits

log = logging.getLogger(__name__)

MAX_DEFER = 2  # seconds, or a steady stream of wakes would leave the pool empty
RETRY_SECONDS = 10


async def refill_forever(ctx: Context) -> None:
    pool, deferred = ctx.pool, 0.0
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(pool.changed.wait(), RETRY_SECONDS)
        pool.changed.clear()
        await asyncio.sleep(BACKGROUND_DELAY)
        disk_is_low = bool(await ctx.disks.below_reserve())
        with suppress(SandboxdError):
            await pool.prune(everything=disk_is_low)
        if disk_is_low or not (image := next(pool.lacking(), None)):
            continue
        pool.changed.set()
        deferred += BACKGROUND_DELAY
        if ctx.sessions.any_starting() and deferred < MAX_DEFER:
            continue
        deferred = 0
        try:
            await pool.add(image, default_limits(ctx.config))
        except (SandboxdError, LinkLost) as error:
            log.warning("Could not add a container of %s to the pool: %s", image.name, error)
            with suppress(SandboxdError):
                if not await ctx.runtime.find_image(image.id):
                    pool.forget(image)
            await asyncio.sleep(RETRY_SECONDS)
