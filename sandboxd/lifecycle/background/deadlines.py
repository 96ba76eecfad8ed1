"""Pausing, stopping or deleting sandboxes whose deadline has passed."""

import time

from ...db import sandboxes
from ...db.tables import now
from ..context import Context
from ..deadlines import deadline_of, running_until
from ..delete import delete
from ..pause import try_to_pause
from ..sessions import Session
from ..stop import stop
from .scheduler import run_when_due


async def enforce_deadlines_forever(ctx: Context) -> None:
    await run_when_due(ctx, "enforce the deadline of", _due, _enforce)


def _due(session: Session) -> float | None:
    at = session.running_until
    return time.monotonic() + (at - now()).total_seconds() if at else None


async def _enforce(ctx: Context, session: Session) -> None:
    row = await ctx.db(sandboxes.get, session.name)
    session.running_until = at = running_until(row)  # another daemon may have moved it
    if not (at and at <= now() and (deadline := deadline_of(row))):
        return
    if deadline.action == "delete" and not deadline.renewed:
        await delete(ctx, row, reason="deadline")
    elif deadline.action == "stop" or not await try_to_pause(ctx, row, "deadline"):
        await stop(ctx, await ctx.db(sandboxes.get, row.name), "deadline")
    elif running_until(row := await ctx.db(sandboxes.get, row.name)):  # its guest declined to pause
        await stop(ctx, row, "deadline")
