"""Bringing one sandbox's row into line with what the runtime has."""

import logging
import time

from ..db import sandboxes
from ..db.sandboxes import NO_CONTAINER
from ..db.tables import Sandbox, now
from ..link import Link
from ..network import egress
from ..network.routes import Routes
from .context import Context
from .damage import head_is_damaged
from .session import Session, configure, connect, settings_of

log = logging.getLogger(__name__)


async def settle(ctx: Context, row: Sandbox) -> Sandbox:
    """Afterwards it has a live session, or is stopped with a dirty, a usable clean or no container."""
    if ctx.live(row.name) and row.session_id:
        return row if row.state == "running" else await ctx.db(sandboxes.advance, row, state="running")
    container = await ctx.runtime.inspect(row.container) if row.container else None

    if row.holds == "dirty":
        if container and container.running and row.session_id and await _adopt(ctx, row):
            return await settle(ctx, row)
        release(ctx, row)
        if not container:
            log.warning("%s: its container is gone, with the changes since %s", row.name, row.unsaved_since)
            ending: dict[str, object] = {"end_reason": "lost", "lost_since": row.unsaved_since}
            return await ctx.db(sandboxes.end_session, row, ending, save_error=None, **NO_CONTAINER)
        if row.session_id:
            return await ctx.db(sandboxes.end_session, row, {"end_reason": "crashed"})
    elif row.container:
        release(ctx, row)
        if not container or row.holds != "clean" or row.clean_at != row.head:
            return await remove_container(ctx, row)
        if container.outdated and not await head_is_damaged(ctx, row):
            return await remove_container(ctx, row)
        if container.running:
            await ctx.runtime.stop(row.container)
    return row if row.state == "stopped" else await ctx.db(sandboxes.advance, row, state="stopped")


async def remove_container(ctx: Context, row: Sandbox) -> Sandbox:
    """For a container that holds nothing of its own."""
    assert row.holds != "dirty"
    if row.container:
        await ctx.runtime.remove(row.container)
    return await ctx.db(sandboxes.advance, row, state="stopped", **NO_CONTAINER)


def hold(ctx: Context, row: Sandbox, link: Link) -> Session:
    assert row.session_id
    routes = Routes(ctx.gateway, row.id)
    session = ctx.sessions[row.name] = Session(
        row.session_id, row.id, row.name, settings_of(row), link, routes
    )
    session.follow(row)
    ctx.in_background(f"carry the connections of {row.name}", egress.serve(link, routes))
    if row.unsaved_since:  # a restart of the daemon or the container does not put off the next snapshot
        session.saved -= (now() - row.unsaved_since).total_seconds()

    def on_loss(_: object) -> None:
        if ctx.sessions.get(row.name) is session:
            ctx.needs_reconciling.set()

    link.lost.add_done_callback(on_loss)
    return session


def release(ctx: Context, row: Sandbox, error: Exception | None = None) -> None:
    """Calls in flight fail with `error`, or else try again."""
    if session := ctx.sessions.pop(row.name, None):
        session.link.close(error)


async def _adopt(ctx: Context, row: Sandbox) -> bool:
    assert row.container and row.session_id
    link, status = await connect(ctx.runtime, row.container)
    try:
        if status.session != row.session_id:  # restarted behind our back
            link.close()
            return False
        await configure(ctx.gateway, link, row, row.session_id)
    except BaseException:
        link.close()
        raise
    hold(ctx, row, link).last_used = time.monotonic() - status.unused_for
    return True
