"""Repairing a sandbox after a crash, a lost link, or a start or stop that did not finish.

Every wake and stop begins here. For a healthy sandbox, nothing changes.
"""

import asyncio
import logging
import secrets

from .. import metrics
from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError, UnavailableError
from ..guest.protocol.wire import LinkLost, Stalled
from ..runtimes import Container
from . import states
from .containers import is_elsewhere, other_engine, record_engine, remove_container
from .context import Context
from .handshake import configure, connect, read_status, reset_memory_limit
from .reboots import UnsyncedError
from .sessions import Session
from .snapshot import head_is_damaged
from .start import start_container
from .states import State, state_of

log = logging.getLogger(__name__)

NEVER = 1e12  # seconds


async def recover(ctx: Context, row: SandboxRow, *, to_stop: bool = False) -> SandboxRow:
    """Sync with the runtime, and give a container with unsaved files a live session, even over the cap.

    The sandbox ends up RUNNING, PAUSED, KEPT or STOPPED. With `to_stop`, an unfinished stop stays SAVING.
    """
    # For a moment after a container dies or is removed, the engine still reports its earlier state.
    delays = [0.05, 0.2, 0.5, 1, 2]
    while True:
        try:
            row = await sync_with_runtime(ctx, row)
            if state_of(row) is State.CRASHED:
                row = await start_container(ctx, row, "restarted")
            if not to_stop and (session := ctx.sessions.live(row.name)):
                row = await undo_unfinished_step(ctx, row, session)
            if row.container_state == "dirty" and not ctx.sessions.live(row.name):
                raise LinkLost("it closed as soon as it was opened")
            return row
        except UnsyncedError as error:
            message = "%s: its changes since %s are only in a `recovered` snapshot. %s"
            log.warning(message, row.name, row.unsaved_since, error)
            return await _give_up_container(ctx, await ctx.db(sandboxes.get, row.name))
        except (UnavailableError, LinkLost) as error:
            await ctx.runtime.ping()
            if not delays or isinstance(error, Stalled):
                raise
        await asyncio.sleep(delays.pop(0))
        row = await ctx.db(sandboxes.get, row.name)


async def sync_with_runtime(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Make the row and the runtime agree. This may stop or remove a container, but never starts one.

    Afterwards the sandbox has a live session, or is CRASHED, KEPT or STOPPED.
    """
    if (session := ctx.sessions.live(row.name)) and row.session_id:
        return await _take_over_if_orphaned(ctx, row, session)
    if row.container_state == "dirty":
        return await _sync_dirty(ctx, row)

    ctx.sessions.close(row.name)  # a stop or deletion that reported an error may have left a session
    if not row.container:
        return await remove_container(ctx, row)
    container = await ctx.runtime.inspect(row.container) if ctx.runtime.keeps_stopped_files else None
    has_head_files = row.container_state == "clean" and row.clean_snapshot == row.head
    if not has_head_files or not (container or await is_elsewhere(ctx, row)):
        return await remove_container(ctx, row)
    if container:
        if not _can_restart(ctx, row, container) and not await head_is_damaged(ctx, row):
            return await remove_container(ctx, row)
        if container.running:
            await ctx.runtime.stop(row.container)
        row = await record_engine(ctx, row)
    return row if state_of(row) is State.KEPT else await ctx.db(states.keep_container, row)


async def undo_unfinished_step(
    ctx: Context, row: SandboxRow, session: Session, reason: str = "stopped"
) -> SandboxRow:
    """Make a sandbox usable again if a stop, a pause or a resume did not finish.

    If that stop had sealed the guest, the processes are gone. So the session ends for `reason`, and a new
    session begins in the same container.
    """
    if not (status := await read_status(session.link)).sealed:
        if status.paused and state_of(row) is not State.PAUSED:
            await session.link.call("resume", generation=row.generation, is_use=False)
        return await ctx.db(states.cancel_stop, row) if state_of(row) is State.SAVING else row
    row = await ctx.db(states.replace_session, row, session_id := secrets.token_hex(8), reason)
    session.id = session_id
    session.update_from(row)
    log.warning("%s: a stop ended its processes but did not finish, so a new session begins", row.name)
    await configure(ctx.gateway, session.link, row, session.id)
    await session.link.call("unseal", generation=row.generation)
    return row


def _can_restart(ctx: Context, row: SandboxRow, container: Container) -> bool:
    """Whether a clean container may serve the next session.

    It may not if another daemon left its start or stop unfinished. That daemon may only have stalled, and
    could still stop the container later.
    """
    unfinished = container.running or state_of(row) is not State.KEPT
    return not container.outdated and not (unfinished and ctx.daemons.has_peers)


async def _sync_dirty(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Reconnect to a container with unsaved files, or else record that it has crashed or is lost."""
    assert row.container
    if row.runtime != ctx.runtime.name:
        detail = f"The newest files of {row.name!r} are in a container on {row.runtime}. Stop it there first."
        raise ConflictError("other_runtime", detail)
    if container := await ctx.runtime.inspect(row.container):
        row = await record_engine(ctx, row)
    elif await is_elsewhere(ctx, row):
        raise other_engine(row)
    if container and container.running and row.session_id and await _reconnect(ctx, row):
        return await sync_with_runtime(ctx, row)
    ctx.sessions.close(row.name)
    if not container or not ctx.runtime.keeps_stopped_files:
        log.warning("%s: its container is gone, with the changes since %s", row.name, row.unsaved_since)
        return await _give_up_container(ctx, row)
    return row if state_of(row) is State.CRASHED else await ctx.db(states.record_crash, row)


async def _reconnect(ctx: Context, row: SandboxRow) -> bool:
    """Open a link to the row's session. Returns False if the container was restarted, which ended it."""
    assert row.container and row.session_id
    link, status = await connect(ctx.runtime, row.container)
    try:
        # A sealed guest with another session id was not restarted. It only missed `replace_session`.
        if status.session != row.session_id and not status.sealed:
            link.close()
            return False
        await reset_memory_limit(ctx.runtime, row, status)
        await configure(ctx.gateway, link, row, row.session_id)
    except BaseException:
        link.close()
        raise
    if (session := ctx.sessions.register(row, link)).is_owner:
        session.last_used -= status.unused_for
    return True


async def _take_over_if_orphaned(ctx: Context, row: SandboxRow, session: Session) -> SandboxRow:
    """Become the owner of a session whose owner is gone. At the cap, mark the session orphaned instead."""
    if session.is_owner or row.owner in await ctx.daemons.others():
        return row
    if session.pause or ctx.sessions.is_reserved(row.name) or not ctx.sessions.is_full():
        ctx.sessions.reserve(row.name)
        try:
            row = await ctx.db(sandboxes.update_row, row, owner=ctx.daemons.id)
            ctx.sessions.become_owner(session, row)
        finally:
            ctx.sessions.unreserve(row.name)
    elif session.orphaned:
        return row
    else:
        log.warning("%s: its owner is gone, and this daemon is at SANDBOXD_MAX_RUNNING", row.name)
        row = await ctx.db(sandboxes.bump_generation, row)
    session.orphaned = not session.is_owner
    await _fence_guest(session, row.generation)
    return row


async def _fence_guest(session: Session, generation: int) -> None:
    """Make the guest refuse a late seal from an old owner that has only stalled.

    The guest learns our newer generation from a seal whose condition is never met.
    """
    await session.link.call("seal", if_idle=[NEVER, NEVER], generation=generation)


async def _give_up_container(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Record that the changes since the head are lost, and remove what is left of the container."""
    row = await ctx.db(states.record_loss, row)
    metrics.LOST_SESSIONS.inc()
    return await remove_container(ctx, row)
