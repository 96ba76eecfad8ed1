"""Copying a sandbox's row to a record in the store, from which a lost database can be rebuilt."""

from ..db import sandboxes, snapshots
from ..db.lease import LeaseLostError
from ..db.tables import SandboxRow
from ..runtimes import Image
from ..snapshots.records import SandboxRecord
from .context import Context


async def publish(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Write the record if it is stale, and mark the row as published."""
    if row.published:
        return row
    await write_record(ctx, row)
    return await ctx.db(sandboxes.update_row, row, published=True)


async def write_record(ctx: Context, row: SandboxRow) -> None:
    labels = await ctx.db(snapshots.labels, row.id)
    record = SandboxRecord(
        id=row.id,
        name=row.name,
        generation=row.generation,
        database=ctx.repository.identity.database,
        created_at=row.created_at,
        deleted=row.state == "deleted",
        head=row.head,
        settings=row.settings,
        image=Image.model_validate(row.image),
        ports=row.ports,
        peer_ids=row.peer_ids,
        set_up=row.set_up,
        template=row.template,
        created_by=row.created_by,
        deadline=row.deadline,
        snapshot_labels=labels,
        snapshot_expiries=await ctx.db(snapshots.expiries, row.id) if labels else {},
    )
    await ctx.repository.threads(_save_record, ctx, record)


def _save_record(ctx: Context, record: SandboxRecord) -> None:
    """Save a record. Writes to the store are not fenced, so ours may overwrite a newer one.

    If we lost our lease meanwhile, mark the record stale so that the new owner rewrites it. If the sandbox
    has been deleted since, write its tombstone again.
    """
    ctx.repository.save(record)
    if ctx.daemons.lost_lease():
        if not ctx.db.run_unfenced(sandboxes.unpublish, record.id):
            tombstone = record.model_copy(update={"deleted": True, "head": None, "snapshot_labels": {}})
            ctx.repository.save(tombstone)
        raise LeaseLostError
