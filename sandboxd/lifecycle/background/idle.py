"""Stopping sandboxes that have been idle for their `idle_timeout`."""

import time

from ...db import sandboxes
from ..context import Context
from ..sessions import Session
from ..stop import stop
from .scheduler import TICK, run_when_due


async def stop_idle_forever(ctx: Context) -> None:
    await run_when_due(ctx, "stop the idle sandbox", _next_check, _stop_if_idle)


def _next_check(session: Session) -> float | None:
    timeout = session.settings.idle_timeout
    if timeout is None or session.calls:
        return None
    return max(session.last_used + timeout, session.next_idle_check)


async def _stop_if_idle(ctx: Context, session: Session) -> None:
    row = await ctx.db(sandboxes.get, session.name)
    await stop(ctx, row, "idle", if_idle_for=session.settings.idle_timeout)
    # The guest is not trusted, so it cannot have us ask again at once.
    session.next_idle_check = max(session.next_idle_check, time.monotonic() + TICK)
