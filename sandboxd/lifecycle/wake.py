"""Starting a session, by the cheapest way that gives the right files."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from .. import metrics
from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow
from ..errors import ConflictError, SandboxdError, ServerError, UnavailableError
from ..guest.protocol.wire import LinkLost, Stalled
from ..link import Link
from ..models import Origin, Settings
from ..runtimes import Image
from ..snapshots.restore import restore
from .context import Context
from .damage import head_is_damaged
from .networking import check_network
from .pool import PAUSE, WarmContainer
from .reboots import Unsynced, is_unsynced, new_token, set_aside, unsynced
from .recover import hold, record_loss, remove_container, settle
from .reopening import reopen
from .sessions import Status, configure, connect, correct_limits, limits_of, settings_of
from .settings import default_limits
from .setup import set_up

log = logging.getLogger(__name__)

Admit = Callable[[Context, str], Awaitable[None]]


async def wake(ctx: Context, row: SandboxRow, admit: Admit) -> SandboxRow:
    """`admit` is asked before a container starts, and may refuse."""
    row = await _wake(ctx, row, admit)
    return row if row.set_up else await set_up(ctx, row)


async def _wake(ctx: Context, row: SandboxRow, admit: Admit) -> SandboxRow:
    row = await revive(ctx, row)
    if ctx.live(row.name):
        return row
    check_network(ctx, settings_of(row))
    try:
        await admit(ctx, row.name)
        if row.holds == "clean":
            try:
                return await start_kept(ctx, row)
            except (UnavailableError, LinkLost) as error:
                if await head_is_damaged(ctx, row):
                    raise
                await ctx.ping_store()  # with the store gone, this container may be the only copy
                log.warning("%s: its kept container did not start, so it is restored: %s", row.name, error)
                row = await remove_container(ctx, await ctx.db(sandboxes.get, row.name))
        native = await _check_architecture(ctx, row)
        if native and _may_use_pool(ctx, settings_of(row)) and (blank := ctx.pool.take(row.image["id"])):
            try:
                return await _start_anew(ctx, row, blank)
            except (UnavailableError, LinkLost) as error:
                log.warning("%s: a container from the pool failed, so a new one is made: %s", row.name, error)
                row = await remove_container(ctx, await ctx.db(sandboxes.get, row.name))
            finally:
                ctx.pool.let_go(blank, used=bool(ctx.live(row.name)))
        return await _start_anew(ctx, row, None)
    except Exception:
        ctx.needs_reconciling.set()
        with suppress(SandboxdError, LinkLost):
            await settle(ctx, await ctx.db(sandboxes.get, row.name))
        raise
    finally:
        ctx.starting.discard(row.name)


async def revive(ctx: Context, row: SandboxRow, *, to_stop: bool = False) -> SandboxRow:
    """Settle it. If its container then holds unsaved files, give it a live session, whatever the cap.

    With `to_stop`, a guest that an earlier stop has sealed stays sealed.
    """
    # For a moment after a container dies or is removed, the engine still reports its earlier state.
    delays = [0.05, 0.2, 0.5, 1, 2]
    while True:
        try:
            row = await settle(ctx, row)
            if row.holds == "dirty" and not ctx.live(row.name):
                row = await _start(ctx, row, "restarted")
            session = ctx.live(row.name)
            return await reopen(ctx, row, session) if session and not to_stop else row
        except Unsynced as error:
            log.warning(
                "%s: its changes since %s are only in a `recovered` snapshot. %s",
                row.name,
                row.unsaved_since,
                error,
            )
            return await record_loss(ctx, await ctx.db(sandboxes.get, row.name))
        except (UnavailableError, LinkLost) as error:
            await ctx.runtime.ping()
            if not delays or isinstance(error, Stalled):
                raise
        await asyncio.sleep(delays.pop(0))
        row = await ctx.db(sandboxes.get, row.name)


async def start_kept(ctx: Context, row: SandboxRow) -> SandboxRow:
    return await _start(ctx, await ctx.db(sandboxes.advance, row, state="starting"), "restarted")


def _may_use_pool(ctx: Context, settings: Settings) -> bool:
    fits = ctx.runtime.reusable or limits_of(settings) == default_limits(ctx)
    return fits and settings.network.mode != "direct"


async def _start_anew(ctx: Context, row: SandboxRow, blank: WarmContainer | None) -> SandboxRow:
    settings, image = settings_of(row), Image.model_validate(row.image)
    start = image if blank else await ctx.runtime.find_image(image.id)
    if not start and row.head:
        # A snapshot holds every file, so any image will do. The nearer, the less there is to write.
        start = await ctx.runtime.find_image(image.name) or await ctx.runtime.empty_image()
    elif not start:
        start = image = await ctx.runtime.pull_image(image.name)
    elif not row.head:
        image = image.model_copy(update={"architecture": start.architecture})

    name = f"sandboxd-{row.id}-{secrets.token_hex(3)}"
    name = blank.container if blank and not ctx.runtime.reusable else name
    claim = {
        "container": name,
        "runtime": ctx.runtime.name,
        "engine": ctx.runtime.engine,
        "container_image": start.id,
        "holds": "restoring",
        "image": image.model_dump(),
        "set_up": row.set_up if row.head else not (settings.source or settings.on_create),
    }
    row = await ctx.db(sandboxes.advance, row, state="starting", **claim)
    origin: Origin = "restored" if row.head else "created"
    direct = settings.network.mode == "direct"
    if blank:
        row = await _start_pooled(ctx, row, origin, blank)
    else:
        await ctx.runtime.create(name, start.id, limits_of(settings), direct=direct)
        row = await _start(ctx, row, origin)
    if start.id == image.id and _may_use_pool(ctx, settings):
        ctx.pool.want(image)
    if origin == "created" and settings.persistent:
        ctx.in_background(f"read the image {settings.image}", _read_image(ctx, start.id, name))
    return row


async def _read_image(ctx: Context, image_id: str, beside: str) -> None:
    await asyncio.sleep(PAUSE)
    await ctx.images.get(image_id, beside)


async def _check_architecture(ctx: Context, row: SandboxRow) -> bool:
    """Whether its files are for the engine's own architecture. If not, the engine must emulate their image.

    The image's id alone does not tell: in the containerd store, one id covers several architectures.
    """
    image = Image.model_validate(row.image)
    if image.architecture == ctx.runtime.architecture:
        return True
    found = await ctx.runtime.find_image(image.id)
    if row.head and not (found and found.architecture == image.architecture):
        raise ConflictError(
            "wrong_architecture",
            f"Snapshot {row.head} of {row.name!r} is for {image.architecture}, "
            f"and this engine runs {ctx.runtime.architecture}. Wake it on {image.architecture}.",
        )
    return False


async def _start(ctx: Context, row: SandboxRow, origin: Origin) -> SandboxRow:
    assert row.container
    await ctx.runtime.start(row.container)
    link, status = await connect(ctx.runtime, row.container)
    return await _begin(ctx, row, origin, link, status)


async def _start_pooled(ctx: Context, row: SandboxRow, origin: Origin, blank: WarmContainer) -> SandboxRow:
    assert row.container
    if (limits := limits_of(settings_of(row))) != default_limits(ctx):
        await ctx.runtime.set_limits(blank.container, limits)
    claiming = ctx.keep(ctx.runtime.claim(blank.container, row.container))
    try:
        return await _begin(ctx, row, origin, blank.link, blank.status, claiming)
    except Exception:
        await asyncio.wait([claiming])  # or we could look for the container under the wrong name
        raise


async def _begin(
    ctx: Context,
    row: SandboxRow,
    origin: Origin,
    link: Link,
    status: Status,
    claiming: Awaitable[None] | None = None,
) -> SandboxRow:
    try:
        if origin == "restarted":
            if is_unsynced(row, status) and not await head_is_damaged(ctx, row):
                if row.holds == "dirty":
                    await set_aside(ctx, row, link)
                raise unsynced()
            await correct_limits(ctx.runtime, row, status)
        from_head = row.head and row.holds != "dirty" and ctx.runtime.reusable
        token = new_token(status) if from_head else row.sync_token
        if origin == "restored":
            with ctx.repository.gc_barrier.job():
                await _restore(ctx, row, link)
        session_id = secrets.token_hex(8)
        await configure(ctx.gateway, link, row, session_id, check_user=origin == "created", sync_token=token)
        if claiming:
            await claiming
        place = {"engine": ctx.runtime.engine, "sync_token": token}
        row = await ctx.db(sandboxes.begin_session, row, session_id, origin, ctx.peers.key, **place)
    except BaseException:
        link.close()
        raise
    hold(ctx, row, link).withheld = True
    metrics.WAKES.labels(origin).inc()
    log.info("%s: %s", row.name, origin)
    return row


async def _restore(ctx: Context, row: SandboxRow, link: Link) -> None:
    assert row.head and row.container_image
    head, image = await asyncio.gather(
        ctx.db(snapshots.get, row.head), ctx.images.get(row.container_image, row.container)
    )
    try:
        await restore(link, ctx.repository, image.tree, head.tree)
    except ServerError as error:
        error.detail = f"Snapshot {head.id} of {row.name!r} could not be restored. {error.detail}"
        raise
