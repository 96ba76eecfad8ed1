"""Pausing or stopping sandboxes that have been idle for their `idle_timeout`."""

import time

from ..context import Context
from ..pause import pause_or_stop
from ..sessions import Session
from .scheduler import TICK, run_when_due


async def stop_idle_forever(ctx: Context) -> None:
    await run_when_due(ctx, "stop the idle sandbox", _next_check, _stop_if_idle)


def _next_check(session: Session) -> float | None:
    timeout = session.settings.idle_timeout
    if timeout is None or session.calls or session.pause:
        return None
    return max(session.last_used + timeout, session.next_idle_check)


async def _stop_if_idle(ctx: Context, session: Session) -> None:
    assert session.settings.idle_timeout is not None
    await pause_or_stop(ctx, session, "idle", session.settings.idle_timeout)
    # The guest is not trusted, so it cannot have us ask again at once.
    session.next_idle_check = max(session.next_idle_check, time.monotonic() + TICK)
