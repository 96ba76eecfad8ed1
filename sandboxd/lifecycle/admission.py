"""The cap on running sandboxes."""

import logging
from functools import partial

from ..db import sandboxes
from ..errors import AtCapacityError, SandboxdError
from ..guest.protocol.wire import LinkLost
from .context import Context
from .sessions import Session
from .stop import stop

log = logging.getLogger(__name__)


async def admit(ctx: Context, name: str) -> None:
    """Count `name` as starting. At the cap, stop the longest idle sandbox first, or refuse.

    One whose last save failed is tried only after all the others.
    """
    asked: set[str] = set()
    while ctx.is_full():
        idle = [
            s
            for s in ctx.sessions.values()
            if _may_stop(s) and s.id not in asked and not ctx.is_locked(s.name)
        ]
        if not idle:
            raise AtCapacityError(
                "at_capacity",
                f"{ctx.config.max_running} sandboxes are running, and none is idle. "
                "Try again, stop one, or raise SANDBOXD_MAX_RUNNING.",
                retry_after=5,
            )
        longest = min(idle, key=lambda session: (session.failures > 0, session.last_used))
        asked.add(longest.id)
        await ctx.exclusively(longest.name, partial(_make_room, ctx, longest, name))
        if name in ctx.starting:
            return
    ctx.starting.add(name)


def _may_stop(session: Session) -> bool:
    settings = session.settings
    return session.keeps and settings.persistent and settings.idle_timeout is not None and not session.calls


async def _make_room(ctx: Context, session: Session, for_name: str) -> None:
    if ctx.sessions.get(session.name) is not session or not _may_stop(session):
        return
    # The place is ours from here on, or another caller could take it while the container exits.
    ctx.starting.add(for_name)
    try:
        await stop(ctx, await ctx.db(sandboxes.get, session.name), "capacity", if_idle_for=0)
    except (SandboxdError, LinkLost) as error:
        log.warning("Could not stop %s to make room: %s", session.name, error)
    if session.name in ctx.sessions:
        ctx.starting.discard(for_name)
