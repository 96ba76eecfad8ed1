"""Deleting a sandbox or a snapshot.

A sandbox's row is marked first, so that reconciliation can finish the job after a crash.
"""

import asyncio
import logging

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow
from ..errors import CommandInterruptedError, ConflictError, SandboxdError
from ..snapshots.records import Manifest
from . import states
from .containers import is_elsewhere
from .context import Context
from .handshake import links_to
from .publish import publish, write_record

log = logging.getLogger(__name__)

GRACE_SECONDS = 10


async def delete(
    ctx: Context, row: SandboxRow, *, purge: bool = False, reason: str = "requested"
) -> SandboxRow:
    """Delete a sandbox with its container and snapshots. Labelled snapshots stay, unless `purge`."""
    await ctx.ping_store()
    if row.container and row.runtime != ctx.runtime.name:
        detail = f"{row.name!r} has a container on {row.runtime}. Delete or evict it on that runtime."
        raise ConflictError("other_runtime", detail)
    if row.container:
        await ctx.runtime.ping()
    row = await begin_deletion(ctx, row, purge, reason)
    try:
        await finish_deletion(ctx, row)
    except SandboxdError as error:
        error.detail += " The sandbox is deleted; what is left of it will be removed later."
        raise
    return row


async def begin_deletion(ctx: Context, row: SandboxRow, purge: bool, reason: str) -> SandboxRow:
    row = await ctx.db(states.begin_deletion, row, purge, reason)
    ctx.sessions.close(row.name, deleted=True)
    log.info("%s: deleted", row.name)
    return row


async def finish_deletion(ctx: Context, row: SandboxRow) -> None:
    """Remove the container and unlabelled snapshots of a deleted sandbox, and then its row if possible."""
    repository, elsewhere = ctx.repository, False
    await write_record(ctx, row)  # a tombstone, which garbage collection removes when no manifest is left
    if row.container:
        elsewhere = not await ctx.runtime.inspect(row.container) and await is_elsewhere(ctx, row)
        await ctx.runtime.remove(row.container)
    await repository.threads(repository.delete, Manifest, await ctx.db(snapshots.drop_unlabelled, row.id))
    if elsewhere:  # the row keeps the container's name until the daemon runs against that engine again
        await ctx.db(sandboxes.update_row, row, published=True)
    elif await ctx.db(snapshots.labels, row.id):
        await ctx.db(states.finish_deletion, row)
    else:
        await ctx.db(sandboxes.drop, row)


async def delete_snapshot(ctx: Context, row: SandboxRow, snapshot_id: str) -> None:
    """Delete one of a sandbox's snapshots. The head holds its files, and so only loses its label."""
    if row.head == snapshot_id:
        return await publish_labels(ctx, await ctx.db(snapshots.relabel, row, snapshot_id, None))
    if row.state != "deleted":
        row = await publish(ctx, row)  # the store's record may still name this snapshot as the head
    await publish_labels(ctx, await ctx.db(snapshots.drop, row, snapshot_id))
    return await ctx.repository.threads(ctx.repository.delete, Manifest, [snapshot_id])


async def publish_labels(ctx: Context, row: SandboxRow) -> None:
    await (finish_deletion if row.state == "deleted" else publish)(ctx, row)


async def abort_calls(ctx: Context, name: str) -> None:
    """After a grace period, close a sandbox's links, so that a stalled guest cannot block its deletion.

    This runs without the lock, and until it is cancelled: each caller that waits for the lock opens a link.
    """
    await asyncio.sleep(GRACE_SECONDS)
    await ctx.ping_store()  # without the store the deletion would fail, and calls be aborted for nothing
    doomed, detail = await ctx.db(sandboxes.get, name), "The call was cut off by the sandbox's deletion."
    while (row := await ctx.db(sandboxes.find, name)) and row.id == doomed.id:
        session = ctx.sessions.live(name)  # a warm container's link was opened under its earlier name
        for link in links_to(row.container) + ([session.link] if session else []):
            link.close(CommandInterruptedError("interrupted", detail))
        await asyncio.sleep(0.1)
