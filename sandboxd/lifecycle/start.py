"""Starting a container, restoring its files if it is new, and beginning a session in it."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable

from .. import metrics
from ..db import snapshots
from ..db.tables import SandboxRow
from ..errors import ServerError
from ..link import Link
from ..models import Origin, Settings
from ..runtimes import Image
from ..snapshots.restore import restore
from . import reboots, states
from .context import Context
from .handshake import GuestStatus, configure, connect, redirect, reset_memory_limit
from .pool import BACKGROUND_DELAY, WarmContainer
from .settings import default_limits, limits_of, settings_of

log = logging.getLogger(__name__)


async def start_kept(ctx: Context, row: SandboxRow, *, only_to_save: bool = False) -> SandboxRow:
    return await start_container(ctx, await ctx.db(states.begin_restart, row, only_to_save), "restarted")


async def start_new(
    ctx: Context, row: SandboxRow, warm: WarmContainer | None, layer: Image | None
) -> SandboxRow:
    """Give a sandbox without a container the warm container, or else a newly created one."""
    settings, image = settings_of(row), Image.model_validate(row.image)
    if layer and not (warm or await ctx.runtime.find_image(layer.id)):
        ctx.layers.note_lost(layer)
        layer = None
    base = layer or (image if warm else await ctx.runtime.find_image(image.id))
    if not base and row.head:
        # A snapshot has every file, so any image will do. A similar image leaves less to restore.
        base = await ctx.runtime.find_image(image.name) or await ctx.runtime.empty_image()
    elif not base:
        base = image = await ctx.runtime.pull_image(image.name)
    elif not row.head:
        image = image.model_copy(update={"architecture": base.architecture})

    name = warm.name if warm and not ctx.runtime.can_rename else f"sandboxd-{row.id}-{secrets.token_hex(3)}"
    row = await ctx.db(
        states.begin_restore,
        row,
        container=name,
        runtime=ctx.runtime.name,
        engine=ctx.runtime.engine,
        container_image=base.id,
        image=image.model_dump(),
        disk_allowance=row.template["added_bytes"] if row.template and not layer else 0,
        set_up=row.set_up if row.head else not (settings.source or settings.on_create),
    )
    origin: Origin = "restored" if row.head else "created"
    if warm:
        row = await _claim_warm(ctx, row, origin, warm)
    else:
        await ctx.runtime.create(name, base.id, limits_of(settings), direct=settings.network.mode == "direct")
        row = await start_container(ctx, row, origin)
    if (layer or base.id == image.id) and may_use_pool(ctx, settings):
        ctx.pool.want(layer or image)
    if origin == "created" and settings.persistent:
        ctx.tasks.background(f"read the image {settings.image}", _prefetch_image(ctx, base.id, name))
    return row


async def start_container(ctx: Context, row: SandboxRow, origin: Origin) -> SandboxRow:
    """Start the container that the row names, connect to its guest, and begin a session."""
    assert row.container
    await ctx.runtime.start(row.container)
    link, status = await connect(ctx.runtime, row.container)
    return await _begin_session(ctx, row, origin, link, status)


def may_use_pool(ctx: Context, settings: Settings) -> bool:
    fits = ctx.runtime.can_resize_quickly or limits_of(settings) == default_limits(ctx.config)
    return fits and settings.network.mode != "direct"


async def _claim_warm(ctx: Context, row: SandboxRow, origin: Origin, warm: WarmContainer) -> SandboxRow:
    """Begin a session in a warm container. The runtime's slow `claim` runs beside the restore."""
    assert row.container
    if (limits := limits_of(settings_of(row))) != default_limits(ctx.config):
        await ctx.runtime.set_limits(warm.name, limits)
    claim = ctx.tasks.spawn(ctx.runtime.claim(warm.name, row.container))
    try:
        return await _begin_session(ctx, row, origin, warm.link, warm.status, claim, warm.tree)
    except Exception:
        await asyncio.wait([claim])  # or the clean-up could look for the container under the wrong name
        raise


async def _begin_session(
    ctx: Context,
    row: SandboxRow,
    origin: Origin,
    link: Link,
    status: GuestStatus,
    claim: Awaitable[None] | None = None,
    present: str | None = None,
) -> SandboxRow:
    try:
        if origin == "restarted":
            await reboots.check_synced(ctx, row, link, status)
            await reset_memory_limit(ctx.runtime, row, status)
        if not claim and settings_of(row).network.mode != "direct":
            assert row.container
            await redirect(ctx.runtime, row.container, link)
        needs_sync = row.head and row.container_state != "dirty" and ctx.runtime.keeps_stopped_files
        token = reboots.new_sync_token(status) if needs_sync else row.sync_token
        if origin == "restored":
            with ctx.repository.gc_barrier.job():
                await _restore_head(ctx, row, link, present)
        session_id = secrets.token_hex(8)
        await configure(ctx.gateway, link, row, session_id, check_user=origin == "created", sync_token=token)
        if claim:
            await claim
        values = {"owner": ctx.daemons.id, "engine": ctx.runtime.engine, "sync_token": token}
        row = await ctx.db(states.begin_session, row, session_id, origin, **values)
    except BaseException:
        link.close()
        raise
    ctx.sessions.register(row, link).hidden_until_unlock = True
    metrics.WAKES.labels(origin).inc()
    log.info("%s: %s", row.name, origin)
    return row


async def _restore_head(ctx: Context, row: SandboxRow, link: Link, present: str | None) -> None:
    """Restore the head into a container that has the tree `present`, or else its image's files."""

    async def base_tree() -> str:
        assert row.container_image
        return present or (await ctx.images.get(row.container_image, row.container)).tree

    assert row.head
    head, base = await asyncio.gather(ctx.db(snapshots.get, row.head), base_tree())
    try:
        if head.tree != present:
            await restore(link, ctx.repository, base, head.tree, again=bool(present))
    except ServerError as error:
        error.detail = f"Snapshot {head.id} of {row.name!r} could not be restored. {error.detail}"
        raise


async def _prefetch_image(ctx: Context, image_id: str, beside: str) -> None:
    """Read the image into the store now, so that the sandbox's first snapshot does not wait for that."""
    await asyncio.sleep(BACKGROUND_DELAY)
    await ctx.images.get(image_id, beside)
