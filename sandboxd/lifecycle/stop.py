"""Stopping a sandbox: seal the guest, take the last snapshot, and stop the container."""

import logging
from contextlib import closing
from datetime import timedelta

from pydantic import BaseModel, Field

from ..db import sandboxes
from ..db.tables import SandboxRow, now
from ..errors import SandboxdError
from ..link import LinkLost, parse
from ..models.base import YEAR
from . import endings, guest_events, states
from .containers import remove_container
from .context import Context
from .delete import delete
from .handshake import read_status
from .publish import publish, write_record
from .reboots import new_sync_token
from .recover import recover, sync_with_runtime, undo_unfinished_step
from .sessions import Session
from .settings import settings_of
from .snapshot import head_is_damaged, record_save_error, save
from .start import start_kept
from .states import State, state_of

log = logging.getLogger(__name__)


class IdleReply(BaseModel, allow_inf_nan=False):
    ask_again_in: float = Field(0, ge=0)


class SealReply(IdleReply):
    sealed: bool


async def stop(ctx: Context, row: SandboxRow, reason: str, *, if_idle_for: float | None = None) -> SandboxRow:
    """Save and stop a sandbox, or delete it if it is not persistent.

    With `if_idle_for`, nothing happens unless the guest confirms that it has been idle for that many seconds.
    """
    is_live_pause = state_of(row) is State.PAUSED and ctx.sessions.live(row.name)  # its processes get SIGTERM
    if not settings_of(row).persistent and if_idle_for is None and not is_live_pause:
        return await delete(ctx, row, reason="not_persistent")
    row = await recover(ctx, row, to_stop=if_idle_for is None)
    if not (session := ctx.sessions.get(row.name)):
        return await publish(ctx, await repair_head(ctx, row))
    return await _stop_session(ctx, row, session, reason, if_idle_for)


async def evict(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Remove the sandbox's kept container, if it has one."""
    if row.container_state != "clean":
        return row
    await ctx.ping_store()  # with the store gone, this container may be the only copy
    return await remove_container(ctx, await publish(ctx, await repair_head(ctx, row)))


async def repair_head(ctx: Context, row: SandboxRow) -> SandboxRow:
    """If the head is damaged in the store, start the kept container and save it again, even over the cap."""
    if row.container_state != "clean" or not await head_is_damaged(ctx, row):
        return row
    if state_of(row := await sync_with_runtime(ctx, row)) is not State.KEPT:
        return row
    row = await start_kept(ctx, row, only_to_save=True)
    return await _stop_session(ctx, row, ctx.sessions[row.name], "recovered", None)


async def _stop_session(
    ctx: Context, row: SandboxRow, session: Session, reason: str, if_idle_for: float | None
) -> SandboxRow:
    may_be_sealed = state_of(row) is State.SAVING
    try:
        await ctx.ping_store()  # so that no process is killed for a stop that must fail
        if session.settings.persistent and if_idle_for is not None:
            if not await check_idle(session, if_idle_for):
                return row
            try:
                row = await save_while_running(ctx, row, session, reason)
            except SandboxdError as error:
                if error.code != "out_of_memory":  # only the stop frees the memory that the scan needs
                    raise
        row = await ctx.db(sandboxes.bump_generation, row)  # the guest refuses seals of older generations
        may_be_sealed = True
        if not await _seal(session, row, if_idle_for):
            return row
        await guest_events.store_the_rest(ctx.db, session.link, row.id)
        if not session.settings.persistent:
            return await delete(ctx, row, reason="not_persistent")
        row = await ctx.db(states.begin_stop, row)
        row = await save(ctx, row, session, reason, "if_changed", sealed=True)
        status = await read_status(session.link)
    except Exception as error:
        if may_be_sealed:
            await _undo_seal(ctx, session, reason)
        await record_save_error(ctx, session, error)
        raise

    # The seal is not undone if this fails, because the transaction may have been committed all the same.
    summary = {"end_reason": reason, **status.model_dump(include={"cpu_seconds", "peak_memory_bytes"})}
    # Only the guest knows of calls through other daemons.
    last_used = max(session.last_used_at, now() - timedelta(seconds=min(status.unused_for, YEAR)))
    token = new_sync_token(status)
    ending = endings.after_stop(row, reason, status.had_processes, status.told)
    row = await ctx.db(
        states.end_session, row, summary, sync_token=token, last_used_at=last_used, ending=ending
    )
    ctx.sessions.forget(row.name)
    log.info("%s: stopped (%s) at snapshot %s", row.name, reason, row.head)
    with closing(session.link):
        if not ctx.runtime.keeps_stopped_files:
            return await remove_container(ctx, row)
        assert row.container
        await ctx.runtime.stop(row.container)
    row = await ctx.db(states.keep_container, row)
    ctx.needs_reconciling.set()  # there may now be too many kept containers
    return row


async def check_idle(session: Session, idle_for: float) -> bool:
    """Ask the guest whether it is idle. The seal asks again, because a call may arrive in between."""
    try:
        reply = await session.link.call("check_idle", limits=[idle_for, session.settings.max_unattended])
    except SandboxdError as error:
        if error.code != "guest_outdated":
            raise
        return True
    wait = parse(IdleReply, reply).ask_again_in
    session.ask_again_in(wait)
    return not wait


async def save_while_running(ctx: Context, row: SandboxRow, session: Session, reason: str) -> SandboxRow:
    """Save before a pause, or before a stop that nobody asked for, which must not kill and then fail."""
    await write_record(ctx, row)  # tries a write even if no file has changed
    return await save(ctx, row, session, reason, "if_files_changed", sealed=False, full=True)


async def _seal(session: Session, row: SandboxRow, if_idle_for: float | None) -> bool:
    """Have the guest refuse new calls and end all processes. Returns False if it is not idle after all."""
    limits = None if if_idle_for is None else [if_idle_for, session.settings.max_unattended]
    reply = parse(SealReply, await session.link.call("seal", if_idle=limits, generation=row.generation))
    session.ask_again_in(reply.ask_again_in)
    return reply.sealed or limits is None


async def _undo_seal(ctx: Context, session: Session, reason: str) -> None:
    """Resume after a failed stop. If that fails too, close the link, which makes reconciliation retry."""
    try:
        row = await ctx.db(sandboxes.get, session.name)
        if row.session_id == session.id:
            await undo_unfinished_step(ctx, row, session, reason)
    except (SandboxdError, LinkLost):
        session.link.close()
