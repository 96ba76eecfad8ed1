"""Stopping sandboxes that have gone idle."""

import asyncio
import time

from ..db import sandboxes
from .context import Context
from .session import Session
from .stopping import RETRY_SECONDS, stop

TICK = 0.25
AT_ONCE = 4


async def sweep_forever(ctx: Context) -> None:
    under_way: dict[str, asyncio.Task[None]] = {}
    while True:
        await asyncio.sleep(TICK)
        under_way = {name: task for name, task in under_way.items() if not task.done()}
        for name, session in ctx.sessions.items():
            if (
                len(under_way) < AT_ONCE
                and name not in under_way
                and _is_due(session)
                and not ctx.is_locked(name)
            ):
                under_way[name] = ctx.in_background(
                    f"stop the idle sandbox {name}", _stop_if_idle(ctx, session)
                )


def _is_due(session: Session) -> bool:
    timeout = session.settings.idle_timeout
    if timeout is None or session.calls:
        return False
    return time.monotonic() >= max(session.last_used + timeout, session.leave_until)


async def _stop_if_idle(ctx: Context, session: Session) -> None:
    async def work() -> None:
        if ctx.sessions.get(session.name) is session and _is_due(session):
            session.leave_until = time.monotonic() + RETRY_SECONDS
            row = await ctx.db(sandboxes.get, session.name)
            await stop(ctx, row, "idle", if_idle_for=session.settings.idle_timeout)

    await ctx.exclusively(session.name, work)
