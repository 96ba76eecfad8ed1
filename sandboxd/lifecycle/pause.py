"""Pausing a sandbox: take a snapshot, and freeze its processes. `wake.py` resumes it.

The guest is frozen before the row says PAUSED, and the row says RUNNING before the guest is thawed. So a
crash can only leave a paused guest under a RUNNING row, which `recover` resumes.
"""

import logging

from .. import metrics
from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import SandboxdError
from ..link import parse
from ..models.sandboxes import DEFAULT_PAUSE
from ..runtimes import Usage
from . import states
from .context import Context
from .recover import recover
from .sessions import Session
from .snapshot import record_save_error
from .states import State, state_of
from .stop import IdleReply, check_idle, save_while_running, stop

log = logging.getLogger(__name__)


class _PauseReply(IdleReply):
    usage: Usage | None = None
    """None if the guest was not idle, and so did not pause."""


async def pause_or_stop(ctx: Context, session: Session, reason: str, if_idle_for: float) -> None:
    """Pause an idle sandbox, or stop it if its `pause_for` is 0 or it cannot be paused."""
    row = await ctx.db(sandboxes.get, session.name)
    if not (session.settings.pause_for and await try_to_pause(ctx, row, reason, if_idle_for)):
        await stop(ctx, await ctx.db(sandboxes.get, session.name), reason, if_idle_for=if_idle_for)


async def try_to_pause(ctx: Context, row: SandboxRow, reason: str, if_idle_for: float | None = None) -> bool:
    """Do as `pause` does, but return False where only a stop can work.

    That is so if the guest is too old to pause, or if only ending its processes frees the memory that a
    snapshot needs.
    """
    try:
        await pause(ctx, row, reason, if_idle_for=if_idle_for)
    except SandboxdError as error:
        if error.code not in ("guest_outdated", "out_of_memory"):
            raise
        return False
    return True


async def pause(
    ctx: Context, row: SandboxRow, reason: str, *, if_idle_for: float | None = None
) -> SandboxRow:
    """Save and freeze a running sandbox. A sandbox that is stopped or paused stays as it is.

    With `if_idle_for`, nothing happens unless the guest confirms that it has been idle for that many seconds.
    """
    row = await recover(ctx, row)
    if state_of(row) is not State.RUNNING:
        return row
    session = ctx.sessions[row.name]
    if session.settings.persistent:
        if if_idle_for is not None and not await check_idle(session, if_idle_for):
            return row
        try:
            await ctx.ping_store()
            row = await save_while_running(ctx, row, session, "pause")
        except Exception as error:
            await record_save_error(ctx, session, error)
            raise
    limits = None if if_idle_for is None else [if_idle_for, session.settings.max_unattended]
    reply = parse(_PauseReply, await session.link.call("pause", if_idle=limits, generation=row.generation))
    session.ask_again_in(reply.ask_again_in)
    if not reply.usage:
        return row
    try:
        row = await ctx.db(states.pause, row, session.settings.pause_for or DEFAULT_PAUSE)
    except Exception:
        session.link.close()  # so that reconciliation makes the guest agree with the row
        raise
    session.update_from(row)
    assert session.pause
    session.pause.memory_bytes = reply.usage.memory_bytes
    metrics.PAUSES.inc()
    log.info("%s: paused (%s)", row.name, reason)
    return row
