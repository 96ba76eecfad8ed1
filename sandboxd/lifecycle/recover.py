"""Bringing one sandbox's row into line with what the runtime has."""

import logging
import time

from .. import metrics
from ..db import sandboxes
from ..db.sandboxes import NO_CONTAINER
from ..db.tables import SandboxRow, now
from ..errors import ConflictError
from ..link import Link, relay_failures
from ..network import egress
from ..network.routes import Routes
from ..runtimes import Container
from .context import Context
from .damage import head_is_damaged
from .engines import found_here, is_elsewhere, other_engine
from .sessions import Session, configure, connect, correct_limits, settings_of

log = logging.getLogger(__name__)

NEVER = 1e12  # seconds


async def settle(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Afterwards it has a live session, or is stopped with a dirty, a usable clean or no container."""
    if (session := ctx.live(row.name)) and row.session_id:
        return await _take_over(ctx, row, session)
    if row.holds == "dirty":
        return await _settle_dirty(ctx, row)
    if row.container:
        ctx.release(row.name)
        container = await ctx.runtime.inspect(row.container) if ctx.runtime.reusable else None
        if (
            row.holds != "clean"
            or row.clean_at != row.head
            or not (container or await is_elsewhere(ctx, row))
        ):
            return await remove_container(ctx, row)
        if container and not _is_reusable(ctx, row, container) and not await head_is_damaged(ctx, row):
            return await remove_container(ctx, row)
        if container and container.running:
            await ctx.runtime.stop(row.container)
        row = await found_here(ctx, row) if container else row
    return row if row.state == "stopped" else await ctx.db(sandboxes.advance, row, state="stopped")


def _is_reusable(ctx: Context, row: SandboxRow, container: Container) -> bool:
    """A daemon that left a start or a stop unfinished may only have stalled, and still stop the container."""
    unfinished = container.running or row.state != "stopped"
    return not container.outdated and not (ctx.peers.lease and unfinished)


async def remove_container(ctx: Context, row: SandboxRow) -> SandboxRow:
    """For a container that holds nothing of its own."""
    assert row.holds != "dirty"
    if container := row.container:
        if ctx.peers.lease:  # first, so that nobody can begin a session in it, however late we are
            row = await ctx.db(sandboxes.advance, row, holds="restoring")
        await ctx.runtime.remove(container)
    return await ctx.db(sandboxes.advance, row, state="stopped", **NO_CONTAINER)


async def record_loss(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Give up the changes since the head, and remove what is left of the container."""
    ending: dict[str, object] = {"end_reason": "lost", "lost_since": row.unsaved_since}
    row = await ctx.db(sandboxes.end_session, row, ending, save_error=None, holds="restoring")
    metrics.LOST_SESSIONS.inc()
    return await remove_container(ctx, row)


def hold(ctx: Context, row: SandboxRow, link: Link) -> Session:
    assert row.session_id
    routes = Routes(ctx.gateway, row.id)
    session = ctx.sessions[row.name] = Session(
        row.session_id, row.id, row.name, settings_of(row), link, routes
    )
    session.follow(row)
    if row.unsaved_since:  # no restart puts off the next snapshot, and neither does a clock that went back
        session.saved = time.monotonic() - max(0, (now() - row.unsaved_since).total_seconds())
    if row.keeper == ctx.peers.key:
        _keep(ctx, row, session)

    def on_loss(_: object) -> None:
        if ctx.sessions.get(row.name) is session:
            ctx.needs_reconciling.set()

    link.lost.add_done_callback(on_loss)
    return session


def _keep(ctx: Context, row: SandboxRow, session: Session) -> None:
    session.keeps = True
    ctx.in_background(f"carry the connections of {row.name}", egress.serve(session.link, session.routes))
    ctx.in_background(f"read the guest's log of {row.name}", relay_failures(session.link, row.name))


async def _take_over(ctx: Context, row: SandboxRow, session: Session) -> SandboxRow:
    """Take the place of a keeper that is gone. At the cap, note the session as orphaned instead."""
    if session.keeps or row.keeper in await ctx.peers.others():
        return row
    if row.name in ctx.starting or not ctx.is_full():
        ctx.starting.add(row.name)  # which holds the place meanwhile
        try:
            row = await ctx.db(sandboxes.advance, row, keeper=ctx.peers.key)
            _keep(ctx, row, session)
        finally:
            ctx.starting.discard(row.name)
    elif session.orphaned:
        return row
    else:
        log.warning("%s: its keeper is gone, and this daemon is at SANDBOXD_MAX_RUNNING", row.name)
        row = await ctx.db(sandboxes.advance, row)
    session.orphaned = not session.keeps
    # The old keeper may only have stalled, and be about to seal. A seal that can never apply gives the guest
    # our generation, so that it refuses that one.
    await session.link.call("seal", if_idle=[NEVER, NEVER], generation=row.generation)
    return row


async def _settle_dirty(ctx: Context, row: SandboxRow) -> SandboxRow:
    assert row.container
    if row.runtime != ctx.runtime.name:
        detail = f"The newest files of {row.name!r} are in a container on {row.runtime}. Stop it there first."
        raise ConflictError("other_runtime", detail)
    container = await ctx.runtime.inspect(row.container)
    if not container and await is_elsewhere(ctx, row):
        raise other_engine(row)
    row = await found_here(ctx, row) if container else row
    if container and container.running and row.session_id and await _adopt(ctx, row):
        return await settle(ctx, row)
    ctx.release(row.name)
    if not container or not ctx.runtime.reusable:
        log.warning("%s: its container is gone, with the changes since %s", row.name, row.unsaved_since)
        return await record_loss(ctx, row)
    if row.session_id:
        return await ctx.db(sandboxes.end_session, row, {"end_reason": "crashed"})
    return row if row.state == "stopped" else await ctx.db(sandboxes.advance, row, state="stopped")


async def _adopt(ctx: Context, row: SandboxRow) -> bool:
    assert row.container and row.session_id
    link, status = await connect(ctx.runtime, row.container)
    try:
        # A sealed guest was not restarted behind our back. It only missed the start of its new session.
        if status.session != row.session_id and not status.sealed:
            link.close()
            return False
        await correct_limits(ctx.runtime, row, status)
        await configure(ctx.gateway, link, row, row.session_id)
    except BaseException:
        link.close()
        raise
    session = hold(ctx, row, link)
    session.last_used -= status.unused_for if session.keeps else 0
    return True
