"""Stopping or deleting a sandbox, or deleting a snapshot, only if it has not been used for a given time.

Only the guest of a running sandbox knows its last use for certain, so it is asked, and sealed in that step.
"""

import logging
from functools import partial

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow, now
from ..errors import SandboxdError
from ..link import parse
from .context import Context
from .delete import delete, delete_snapshot
from .recover import recover
from .stop import SealReply, stop

log = logging.getLogger(__name__)


async def delete_if_unused(
    ctx: Context, row: SandboxRow, seconds: float, reason: str, *, purge: bool = False
) -> float:
    """Delete the sandbox and return 0, or return the seconds after which it may have been unused."""
    await ctx.ping_store()  # so that no process is killed for a deletion that must fail
    row = await recover(ctx, row) if row.container_state == "dirty" else row
    if session := ctx.sessions.live(row.name):
        row = await ctx.db(sandboxes.bump_generation, row)
        limits = [seconds, session.settings.max_unattended]
        reply = parse(SealReply, await session.link.call("seal", if_idle=limits, generation=row.generation))
        if not reply.sealed:
            return reply.ask_again_in or seconds
    elif (left := seconds - (now() - (row.last_used_at or row.created_at)).total_seconds()) > 0:
        return left
    await delete(ctx, row, purge=purge, reason=reason)
    return 0


async def stop_if_unused(ctx: Context, row: SandboxRow, seconds: float) -> SandboxRow:
    row = await stop(ctx, row, "stopped", if_idle_for=seconds)
    if session := ctx.sessions.get(row.name):
        session.ask_again_in(0)  # the guest's answer was about `seconds`, and not about its `idle_timeout`
    return row


async def delete_expired_snapshots(ctx: Context) -> None:
    """Delete the labelled snapshots that have not been used for their `expires_after`.

    A collection waits for this, so a sandbox that is busy or fails is left for the next one.
    """

    async def delete_if_due(snapshot_id: str) -> None:
        if (at := (await ctx.db(snapshots.get, snapshot_id)).expires_at) and at <= now():
            await delete_snapshot(ctx, await ctx.db(snapshots.sandbox_of, snapshot_id), snapshot_id)

    for snapshot in await ctx.db(snapshots.past_expiry):
        if ctx.sessions.is_locked(snapshot.sandbox):
            continue
        await ctx.ping_store()
        try:
            row = await ctx.db(snapshots.sandbox_of, snapshot.id)
            await ctx.sessions.with_lock(row.name, partial(delete_if_due, snapshot.id))
        except SandboxdError as error:
            log.warning("%s: the expired snapshot %s stays for now: %s", snapshot.sandbox, snapshot.id, error)
