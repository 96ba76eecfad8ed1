"""What happens to a running sandbox unasked: it is saved at an interval, and stopped when idle."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from ...db import sandboxes
from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ...snapshots.slots import SLOT_SECONDS
from ..context import Context
from ..sessions import Session
from ..snapshot import note_failure, save
from ..stop import stop

TICK = 0.25
LONGEST_TICK = 1
SECONDS_PER_SESSION = 0.005  # each tick looks at them all, so with many there are fewer
AT_ONCE = 4


async def stop_idle_forever(ctx: Context) -> None:
    await _sweep(ctx, "stop the idle sandbox", _idle_from, _stop_if_idle)


async def save_forever(ctx: Context) -> None:
    await _sweep(ctx, "save", _save_from, _save_if_changed)


async def _sweep(
    ctx: Context,
    what: str,
    due_from: Callable[[Session], float | None],
    act: Callable[[Context, Session], Awaitable[None]],
) -> None:
    def due_at(session: Session) -> float:
        moment = due_from(session) if session.keeps or session.orphaned else None
        return float("inf") if moment is None else max(moment, session.retry_at)

    async def attend(session: Session) -> None:
        async def work() -> None:
            if ctx.live(session.name) is session and due_at(session) <= time.monotonic():
                await act(ctx, session)

        try:
            await ctx.exclusively(session.name, work)
        except Exception as error:
            if session.retry_at < time.monotonic():
                session.back_off(error)
            raise

    def has_room() -> bool:
        """A slow one gives up its place, unless snapshots are what is scarce: then more would only queue."""
        since = 0 if ctx.captures.locked() else time.monotonic() - SLOT_SECONDS
        return sum(began[name] >= since for name in under_way) < AT_ONCE

    under_way: dict[str, asyncio.Task[None]] = {}
    began: dict[str, float] = {}
    left_waiting = False
    while True:
        tick = min(LONGEST_TICK, max(TICK, SECONDS_PER_SESSION * len(ctx.sessions)))
        if under_way and left_waiting:
            await asyncio.wait(under_way.values(), timeout=tick, return_when=asyncio.FIRST_COMPLETED)
        else:
            await asyncio.sleep(tick)
        under_way = {name: task for name, task in under_way.items() if not task.done()}
        began = {name: began[name] for name in under_way}
        now = time.monotonic()
        due = sorted((s for s in ctx.sessions.values() if due_at(s) <= now), key=due_at)
        for session in due:
            name = session.name
            if name not in under_way and has_room() and ctx.live(name) and not ctx.is_locked(name):
                began[name] = now
                under_way[name] = ctx.in_background(f"{what} {name}", attend(session))
        left_waiting = any(session.name not in under_way for session in due)


def _idle_from(session: Session) -> float | None:
    timeout = session.settings.idle_timeout
    return None if timeout is None or session.calls else max(session.last_used + timeout, session.leave_until)


async def _stop_if_idle(ctx: Context, session: Session) -> None:
    await stop(
        ctx, await ctx.db(sandboxes.get, session.name), "idle", if_idle_for=session.settings.idle_timeout
    )
    session.leave_until = max(session.leave_until, time.monotonic() + TICK)  # whatever its guest asks for


def _save_from(session: Session) -> float | None:
    """Early enough to be done within the interval, going by the last time."""
    interval = session.settings.snapshot_interval
    if interval is None or not session.settings.persistent:
        return None
    return session.saved + interval - min(interval / 2, 2 * session.save_seconds + 5)


async def _save_if_changed(ctx: Context, session: Session) -> None:
    asked = time.monotonic()
    try:
        if session.pulse and session.pulse == (await session.link.call("pulse")).get("pulse"):
            session.saved = asked
        else:
            await ctx.ping_store()
            await save(ctx, await ctx.db(sandboxes.get, session.name), session, "auto", "files", sealed=False)
    except (SandboxdError, LinkLost) as error:
        await note_failure(ctx, session, error)
        raise
