"""Keeping the pool full, without getting in the way of sandboxes that are starting."""

import asyncio
import logging
from contextlib import suppress

from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ..context import Context
from ..pool import PAUSE
from ..settings import default_limits

log = logging.getLogger(__name__)

DEFER = 2  # at most, or steady wakes would keep the pool empty
LOOK_AGAIN = 10


async def fill_forever(ctx: Context) -> None:
    pool, deferred = ctx.pool, 0.0
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(pool.changed.wait(), LOOK_AGAIN)
        pool.changed.clear()
        await asyncio.sleep(PAUSE)
        short = bool(await ctx.disks.below_reserve())
        with suppress(SandboxdError):
            await pool.shed(everything=short)
        if short or not (image := next(pool.lacking(), None)):
            continue
        pool.changed.set()
        if ctx.starting and (deferred := deferred + PAUSE) < DEFER:
            continue
        deferred = 0
        try:
            await pool.add(image, default_limits(ctx))
        except (SandboxdError, LinkLost) as error:
            log.warning("Could not add a container of %s to the pool: %s", image.name, error)
            with suppress(SandboxdError):
                if not await ctx.runtime.find_image(image.id):
                    pool.forget(image)
            await asyncio.sleep(LOOK_AGAIN)
