"""Taking a snapshot of each running sandbox that has changed, within its `snapshot_interval`."""

import asyncio
import logging
import time

from ...db import sandboxes
from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ..context import Context
from ..sessions import Session
from ..snapshot import record_save_error, save
from .scheduler import run_when_due

log = logging.getLogger(__name__)

MAX_FROZEN_SHARE = 0.018  # of the time; a little under the 2% that we promise, since freezes vary
GRACE_SECONDS = 5  # a snapshot is reported as late only after this
WARN_SECONDS = 60


async def autosave_forever(ctx: Context) -> None:
    await asyncio.gather(run_when_due(ctx, "save", _next_save, _save_if_changed), _warn_when_late(ctx))


def late_sandboxes(ctx: Context) -> dict[str, float]:
    """Return the sandboxes whose `snapshot_interval` has passed without a save, and by how many seconds."""
    late = {}
    for session in ctx.sessions:
        if (interval := _interval(session)) and session.is_owner and not session.is_paused_and_saved:
            late[session.name] = time.monotonic() - session.last_saved - session.save_seconds - interval
    return {name: seconds for name, seconds in late.items() if seconds > GRACE_SECONDS}


async def _warn_when_late(ctx: Context) -> None:
    while True:
        await asyncio.sleep(GRACE_SECONDS)
        if late := late_sandboxes(ctx):
            name = max(late, key=late.__getitem__)
            log.warning(
                "Automatic snapshots are late (%d of them). The most overdue is that of %s, by %.0f s.",
                len(late),
                name,
                late[name],
            )
            await asyncio.sleep(WARN_SECONDS)


def _interval(session: Session) -> float | None:
    return session.settings.snapshot_interval if session.settings.persistent else None


def _next_save(session: Session) -> float | None:
    """Start early enough to finish within the interval, judging by how long the last save took.

    After a long freeze, wait so long that the processes were frozen for at most MAX_FROZEN_SHARE of the time.
    """
    if (interval := _interval(session)) is None:
        return None
    wait = interval - min(interval / 2, 2 * session.save_seconds + 5)
    return session.last_saved + max(wait, 0 if session.pause else session.frozen_seconds / MAX_FROZEN_SHARE)


async def _save_if_changed(ctx: Context, session: Session) -> None:
    checked_at, fingerprint = time.monotonic(), session.activity_fingerprint
    try:
        if fingerprint and fingerprint == (await session.link.call("pulse")).get("pulse"):
            session.last_saved, session.frozen_seconds = checked_at, 0
            if session.pause:
                session.pause.is_saved = True
        else:
            await ctx.ping_store()
            row = await ctx.db(sandboxes.get, session.name)
            await save(ctx, row, session, "auto", "if_files_changed", sealed=False)
    except (SandboxdError, LinkLost) as error:
        await record_save_error(ctx, session, error)
        raise
