"""Making a sandbox durable, in the write order: packs, manifest, database, the store's record."""

import secrets

from ..db import sandboxes, snapshots
from ..db.tables import Sandbox, Snapshot, now
from ..errors import ServerError
from ..link import Link
from ..runtimes import Image
from ..snapshots.capture import Base, capture
from ..snapshots.records import Manifest, SandboxRecord
from .context import Context


async def save(ctx: Context, row: Sandbox, link: Link, reason: str) -> Sandbox:
    """Snapshot a sealed guest. If nothing changed, the head stays."""
    assert row.container_image
    head = await ctx.db(snapshots.get, row.head) if row.head else None
    image = await ctx.images.get(row.container_image)
    began = now()
    async with ctx.captures:
        from_image = Base(image.tree, image.listing)
        try:
            captured = await capture(link, ctx.repository, Base(head.tree) if head else from_image)
        except ServerError as error:
            if error.code != "no_listing":
                raise
            captured = await capture(link, ctx.repository, from_image)
    await link.call("file_listing", tree=captured.tree, keep=[head.tree] if head else [])

    saved = {
        "saved_at": began,
        "unsaved_since": began,
        "save_error": None,
        "kept_bytes": max(0, captured.size_bytes - image.size_bytes),
    }
    if head and head.tree == captured.tree:
        return await publish(ctx, await ctx.db(sandboxes.advance, row, **saved))
    manifest = Manifest(
        id=secrets.token_hex(8),
        sandbox_id=row.id,
        sandbox=row.name,
        parent=row.head,
        reason=reason,
        created_at=began,
        image=Image.model_validate(row.image),
        **captured._asdict(),
    )
    await ctx.repository.threads(ctx.repository.save, manifest)
    snapshot = Snapshot(**manifest.model_dump(exclude={"format"}))
    return await publish(ctx, await ctx.db(sandboxes.commit, row, snapshot, **saved))


async def publish(ctx: Context, row: Sandbox) -> Sandbox:
    """Bring the store's record up to date, so that the database can be rebuilt."""
    if row.published:
        return row
    await write_record(ctx, row)
    return await ctx.db(sandboxes.advance, row, published=True)


async def write_record(ctx: Context, row: Sandbox) -> None:
    record = SandboxRecord(
        id=row.id,
        name=row.name,
        generation=row.generation,
        created_at=row.created_at,
        deleted=row.state == "deleted",
        head=row.head,
        settings=row.settings,
        image=Image.model_validate(row.image),
        snapshot_labels=await ctx.db(snapshots.labels, row.id),
    )
    await ctx.repository.threads(ctx.repository.save, record)
