"""Enforcing SANDBOXD_MAX_RUNNING, the cap on running sandboxes."""

import logging
from contextlib import suppress
from functools import partial

from ..errors import AtCapacityError, SandboxdError
from ..guest.protocol.wire import LinkLost
from .context import Context
from .pause import pause_or_stop
from .sessions import Session

log = logging.getLogger(__name__)


async def admit(ctx: Context, name: str) -> None:
    """Reserve a slot for a sandbox that is about to start. The caller must `unreserve` it.

    At the cap, the least recently used idle sandbox is paused or stopped, if it is persistent and has an
    `idle_timeout`. A sandbox whose last save failed is tried last.
    If none can be stopped, this raises AtCapacityError.
    """
    sessions, tried = ctx.sessions, set[str]()
    while sessions.is_full():
        idle = [s for s in sessions if _may_stop(s) and s.id not in tried and not sessions.is_locked(s.name)]
        if not idle:
            raise AtCapacityError(
                "at_capacity",
                f"{ctx.config.max_running} sandboxes are running, and none could be stopped. "
                "Try again, stop one, or raise SANDBOXD_MAX_RUNNING.",
                retry_after=5,
            )
        longest = min(idle, key=lambda session: (session.failures > 0, session.last_used))
        tried.add(longest.id)
        await sessions.with_lock(longest.name, partial(_make_room, ctx, longest, name))
        if sessions.is_reserved(name):
            return
    sessions.reserve(name)


async def pause_excess(ctx: Context) -> None:
    """Pause idle sandboxes while this daemon is over its cap, which resumes by other daemons can cause."""

    async def pause_if_still_over(session: Session) -> None:
        if sessions.count_running() > cap and sessions.live(session.name) is session and _may_stop(session):
            await pause_or_stop(ctx, session, "capacity", 0)

    sessions, cap = ctx.sessions, ctx.config.max_running
    for session in sorted(sessions, key=lambda session: session.last_used):
        if sessions.count_running() <= cap:
            return
        if session.settings.pause_for and _may_stop(session) and not sessions.is_locked(session.name):
            with suppress(SandboxdError, LinkLost):  # a failed save shows in `save_error`
                await sessions.with_lock(session.name, partial(pause_if_still_over, session))


def _may_stop(session: Session) -> bool:
    stops_when_idle = session.settings.persistent and session.settings.idle_timeout is not None
    return session.is_owner and stops_when_idle and not session.calls and not session.pause


async def _make_room(ctx: Context, session: Session, for_name: str) -> None:
    if ctx.sessions.get(session.name) is not session or not _may_stop(session):
        return
    ctx.sessions.reserve(for_name)  # now, or another caller could take the slot while the container exits
    try:
        await pause_or_stop(ctx, session, "capacity", 0)
    except (SandboxdError, LinkLost) as error:
        log.warning("Could not stop %s to make room: %s", session.name, error)
    if (left := ctx.sessions.get(session.name)) and not left.pause:
        ctx.sessions.unreserve(for_name)
