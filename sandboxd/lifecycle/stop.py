"""Ending a session: seal, end the user's processes, capture, commit, exit."""

import logging
from contextlib import closing
from time import monotonic

from pydantic import BaseModel, Field

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import SandboxdError
from ..guest.protocol.wire import LinkLost
from ..link import parse
from .context import Context
from .damage import head_is_damaged
from .delete import delete
from .reboots import new_token
from .recover import remove_container, settle
from .reopening import reopen
from .sessions import Session, Status, settings_of
from .snapshot import note_failure, publish, save, write_record
from .wake import revive, start_kept

log = logging.getLogger(__name__)


class Idleness(BaseModel, allow_inf_nan=False):
    ask_again_in: float = Field(0, ge=0)


class Seal(Idleness):
    sealed: bool


async def stop(ctx: Context, row: SandboxRow, reason: str, *, if_idle_for: float | None = None) -> SandboxRow:
    """By force, or only if the guest agrees that it has been idle that long."""
    persistent = settings_of(row).persistent
    if not persistent and if_idle_for is None:
        return await delete(ctx, row)
    row = await revive(ctx, row, to_stop=if_idle_for is None)
    if not (session := ctx.sessions.get(row.name)):
        return await publish(ctx, await mend_head(ctx, row))
    return await _end(ctx, row, session, reason, if_idle_for, keep=persistent)


async def evict(ctx: Context, row: SandboxRow) -> SandboxRow:
    if row.holds != "clean":
        return row
    await ctx.ping_store()  # with the store gone, this container may be the only copy
    return await remove_container(ctx, await publish(ctx, await mend_head(ctx, row)))


async def mend_head(ctx: Context, row: SandboxRow) -> SandboxRow:
    """If a stopped sandbox's head is known to be damaged, save its kept container again, whatever the cap."""
    if row.holds != "clean" or not await head_is_damaged(ctx, row):
        return row
    if (row := await settle(ctx, row)).holds != "clean":
        return row
    row = await start_kept(ctx, row)
    return await _end(ctx, row, ctx.sessions[row.name], "recovered", None, keep=True)


async def _end(
    ctx: Context, row: SandboxRow, session: Session, reason: str, if_idle_for: float | None, *, keep: bool
) -> SandboxRow:
    may_be_sealed = row.state == "stopping"
    try:
        await ctx.ping_store()  # before any process is ended in vain
        if keep and if_idle_for is not None:
            if not await _seems_idle(session, if_idle_for):
                return row
            row = await _save_before_killing(ctx, row, session, reason)
        row = await ctx.db(sandboxes.advance, row)  # a generation that only this stop has
        may_be_sealed = True
        if not await _seal(session, row, if_idle_for):
            return row
        if not keep:
            return await delete(ctx, row)
        row = await ctx.db(sandboxes.advance, row, state="stopping")
        row = await save(ctx, row, session, reason, "differs", sealed=True)
        usage = parse(Status, await session.link.call("status"))
    except Exception as error:
        if may_be_sealed:
            await _go_on(ctx, session, reason)
        await note_failure(ctx, session, error)
        raise

    # If this fails it may yet have been committed, so the seal stays until the row has been read again.
    ending = {"end_reason": reason, **usage.model_dump(include={"cpu_seconds", "peak_memory_bytes"})}
    row = await ctx.db(
        sandboxes.end_session,
        row,
        ending,
        state="stopping",  # until the container has stopped, so that no other daemon starts it again before
        holds="clean",
        clean_at=row.head,
        sync_token=new_token(usage),
        last_used_at=session.last_used_at,
    )
    ctx.sessions.pop(row.name, None)
    log.info("%s: stopped (%s) at snapshot %s", row.name, reason, row.head)
    with closing(session.link):
        if not ctx.runtime.reusable:
            return await remove_container(ctx, row)
        assert row.container
        await ctx.runtime.stop(row.container)
    row = await ctx.db(sandboxes.advance, row, state="stopped")
    ctx.needs_reconciling.set()  # for the budget of kept containers
    return row


async def _seems_idle(session: Session, idle_for: float) -> bool:
    """The seal asks again, so a caller may still come in between."""
    try:
        answer = await session.link.call("check_idle", limits=[idle_for, session.settings.max_unattended])
    except SandboxdError as error:
        if error.code != "guest_outdated":
            raise
        return True
    wait = parse(Idleness, answer).ask_again_in
    session.leave_until = monotonic() + wait
    return not wait


async def _save_before_killing(ctx: Context, row: SandboxRow, session: Session, reason: str) -> SandboxRow:
    """Nobody asked for this stop, so it ends no process until a save has worked."""
    await write_record(ctx, row)  # tries a write even if no file has changed yet
    try:
        return await save(ctx, row, session, reason, "files", sealed=False)
    except SandboxdError as error:
        if error.code != "out_of_memory":  # only the stop frees the memory that the scan needs
            raise
        return row


async def _go_on(ctx: Context, session: Session, reason: str) -> None:
    """After a failed stop. If this fails too, closing the link hands it to reconciliation."""
    try:
        row = await ctx.db(sandboxes.get, session.name)
        if row.session_id == session.id:
            await reopen(ctx, row, session, reason)
    except (SandboxdError, LinkLost):
        session.link.close()


async def _seal(session: Session, row: SandboxRow, if_idle_for: float | None) -> bool:
    limits = None if if_idle_for is None else [if_idle_for, session.settings.max_unattended]
    answer = parse(Seal, await session.link.call("seal", if_idle=limits, generation=row.generation))
    session.leave_until = monotonic() + answer.ask_again_in
    return answer.sealed or limits is None
