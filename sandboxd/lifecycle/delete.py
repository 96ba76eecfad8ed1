"""Deleting a sandbox. The records go first, so a crash leaves only litter, which reconciliation clears."""

import logging

from ..db import sandboxes, snapshots
from ..db.sandboxes import NO_CONTAINER
from ..db.tables import SandboxRow
from ..errors import ConflictError, SandboxdError
from ..snapshots.records import Manifest
from .context import Context
from .engines import is_elsewhere
from .snapshot import write_record

log = logging.getLogger(__name__)


async def delete(ctx: Context, row: SandboxRow, *, purge: bool = False) -> SandboxRow:
    """Its labelled snapshots stay, unless `purge`."""
    await ctx.ping_store()
    if row.container and row.runtime != ctx.runtime.name:
        detail = f"{row.name!r} has a container on {row.runtime}. Delete it there, or stop it with `evict`."
        raise ConflictError("other_runtime", detail)
    if row.container:
        await ctx.runtime.ping()
    row = await mark_deleted(ctx, row, purge)
    try:
        await finish_deleting(ctx, row)
    except SandboxdError as error:
        error.detail += " The sandbox is deleted; what is left of it will be removed later."
        raise
    return row


async def mark_deleted(ctx: Context, row: SandboxRow, purge: bool) -> SandboxRow:
    row = await ctx.db(sandboxes.mark_deleted, row, purge)
    ctx.release(row.name, deleted=True)
    log.info("%s: deleted", row.name)
    return row


async def finish_deleting(ctx: Context, row: SandboxRow) -> None:
    repository = ctx.repository
    await write_record(ctx, row)  # the tombstone, which collection removes once no manifest is left
    # A container on another engine stays in the row, and is removed when the daemon meets that engine again.
    waits = bool(
        row.container and not await ctx.runtime.inspect(row.container) and await is_elsewhere(ctx, row)
    )
    if row.container:
        await ctx.runtime.remove(row.container)
    await repository.threads(repository.delete, Manifest, await ctx.db(snapshots.drop_unlabelled, row.id))
    if waits:
        await ctx.db(sandboxes.advance, row, published=True)
    elif await ctx.db(snapshots.labels, row.id):
        await ctx.db(sandboxes.advance, row, published=True, **NO_CONTAINER)
    else:
        await ctx.db(sandboxes.drop, row)
