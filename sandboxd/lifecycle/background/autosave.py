"""Taking a snapshot of each running sandbox that has changed, within its `snapshot_interval`."""

import time

from ...db import sandboxes
from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ..context import Context
from ..sessions import Session
from ..snapshot import record_save_error, save
from .scheduler import run_when_due


async def autosave_forever(ctx: Context) -> None:
    await run_when_due(ctx, "save", _next_save, _save_if_changed)


def _next_save(session: Session) -> float | None:
    """Start early enough to finish within the interval, judging by how long the last save took."""
    interval = session.settings.snapshot_interval
    if interval is None or not session.settings.persistent:
        return None
    return session.last_saved + interval - min(interval / 2, 2 * session.save_seconds + 5)


async def _save_if_changed(ctx: Context, session: Session) -> None:
    checked_at, fingerprint = time.monotonic(), session.activity_fingerprint
    try:
        if fingerprint and fingerprint == (await session.link.call("pulse")).get("pulse"):
            session.last_saved = checked_at
            if session.pause:
                session.pause.is_saved = True
        else:
            await ctx.ping_store()
            row = await ctx.db(sandboxes.get, session.name)
            await save(ctx, row, session, "auto", "if_files_changed", sealed=False)
    except (SandboxdError, LinkLost) as error:
        await record_save_error(ctx, session, error)
        raise
