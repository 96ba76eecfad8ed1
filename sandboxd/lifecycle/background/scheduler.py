"""Running an action on each session when it is due. The idle stop and the autosave are both built on this."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from ..context import Context
from ..sessions import Session

TICK = 0.25
LONGEST_TICK = 1
SECONDS_PER_SESSION = 0.005  # each tick checks every session, so ticks are longer when there are many
MAX_NEW, NEW_SECONDS = 4, 1  # at most 4 running actions may be under a second old; older ones do not count
MAX_CONCURRENT = 32


async def run_when_due(
    ctx: Context,
    action: str,
    next_due: Callable[[Session], float | None],
    act: Callable[[Context, Session], Awaitable[None]],
) -> None:
    """For ever, call `act` under the sandbox's lock when `next_due` has passed. `action` is for the log."""
    sessions = ctx.sessions

    def due_at(session: Session) -> float:
        moment = next_due(session) if session.is_owner or session.orphaned else None
        return float("inf") if moment is None else max(moment, session.retry_at)

    async def act_if_still_due(session: Session) -> None:
        if sessions.live(session.name) is session and due_at(session) <= time.monotonic():
            await act(ctx, session)

    async def run(session: Session) -> None:
        try:
            await sessions.with_lock(session.name, partial(act_if_still_due, session))
        except Exception as error:
            if session.retry_at < time.monotonic():
                session.back_off(error)
            raise

    def has_room() -> bool:
        since = time.monotonic() - NEW_SECONDS
        return len(running) < MAX_CONCURRENT and sum(began[name] >= since for name in running) < MAX_NEW

    running: dict[str, asyncio.Task[None]] = {}
    began: dict[str, float] = {}
    backlog = False
    while True:
        tick = min(LONGEST_TICK, max(TICK, SECONDS_PER_SESSION * len(sessions)))
        if running and backlog:
            await asyncio.wait(running.values(), timeout=tick, return_when=asyncio.FIRST_COMPLETED)
        else:
            await asyncio.sleep(tick)
        running = {name: task for name, task in running.items() if not task.done()}
        began = {name: began[name] for name in running}
        now = time.monotonic()
        awake = [session for session in sessions if not session.is_paused_and_saved]
        due = sorted((session for session in awake if due_at(session) <= now), key=due_at)
        for session in due:
            name = session.name
            if name not in running and has_room() and sessions.live(name) and not sessions.is_locked(name):
                began[name] = now
                running[name] = ctx.tasks.background(f"{action} {name}", run(session))
        backlog = any(session.name not in running for session in due)
