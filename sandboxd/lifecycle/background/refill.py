"""Refilling the pool of warm containers, without slowing down sandboxes that are starting."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from ...db import templates
from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ...link import Link
from ...snapshots.restore import restore
from ...tasks import wait_at_most
from ..context import Context
from ..pool import BACKGROUND_DELAY
from ..settings import default_limits

log = logging.getLogger(__name__)

MAX_DEFER = 2  # seconds, or a steady stream of wakes would leave the pool empty
RETRY_SECONDS = 10


async def refill_forever(ctx: Context) -> None:
    pool, deferred = ctx.pool, 0.0
    while True:
        await wait_at_most(pool.changed, RETRY_SECONDS)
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
            await pool.add(image, default_limits(ctx.config), partial(_fill, ctx, image.id))
        except (SandboxdError, LinkLost) as error:
            log.warning("Could not add a container of %s to the pool: %s", image.name, error)
            with suppress(SandboxdError):
                if not await ctx.runtime.find_image(image.id):
                    pool.forget(image)
            await asyncio.sleep(RETRY_SECONDS)


async def _fill(ctx: Context, image_id: str, container: str, link: Link) -> str | None:
    """If the image is a template's layer, restore the files that it lacks, and return the template's tree."""
    with ctx.repository.gc_barrier.job():
        key = ctx.layers.template_of(image_id)
        if not (template := await ctx.db(templates.by_id, key) if key else None):
            return None
        await restore(link, ctx.repository, (await ctx.images.get(image_id, container)).tree, template.tree)
        return template.tree
