"""Moving a sandbox onto another image, with its changes."""

import logging

from ..db import events, sandboxes, snapshots
from ..db.database import Transaction
from ..db.tables import SandboxRow, SnapshotRow, now
from ..errors import ConflictError, SandboxdError
from ..link import LinkLost
from ..runtimes import Image
from ..snapshots.upgrade import Upgraded
from ..snapshots.upgrade import upgrade as merge_trees
from .context import Context
from .publish import publish
from .recover import sync_with_runtime
from .snapshot import write_manifest
from .states import State, state_of
from .stop import stop
from .wake import wake

log = logging.getLogger(__name__)


async def plan(ctx: Context, head: SnapshotRow, image: Image, *, force: bool) -> Upgraded:
    """Merge a snapshot's changes into an image. Call and commit it within one GC barrier job.

    The snapshot's own `base` will not do: if its image could not be read, that is the snapshot itself.
    """
    old = Image.model_validate(head.image)
    if image.architecture != old.architecture:
        detail = (
            f"The sandbox's files are for {old.architecture}, and {image.name} is for {image.architecture}."
        )
        raise ConflictError("wrong_architecture", detail)
    if not (base := await ctx.images.stored(old.id) or await ctx.images.find(old.id, None)):
        raise ConflictError(
            "old_image_gone",
            f"The sandbox's changes cannot be told from its image, {old.id}, because neither the engine nor "
            "the store has that. Load or pull that image again.",
        )
    new = await ctx.images.get(image.id)
    return await ctx.repository.threads(
        merge_trees, ctx.repository, base.tree, head.tree, new.tree, force=force
    )


async def upgrade(
    ctx: Context, row: SandboxRow, image: Image, *, force: bool
) -> tuple[Upgraded, str, str | None]:
    """Stop the sandbox, and make the merge its head. If it was running, start it again, for its services.

    Also returns the id of the replaced head, and why the start failed if it did.
    """
    was_running = state_of(row) is State.RUNNING
    row = await stop(ctx, row, "upgrade")
    try:
        with ctx.repository.gc_barrier.job():
            assert row.head
            replaced = await ctx.db(snapshots.get, row.head)
            merged, base = await plan(ctx, replaced, image, force=force), await ctx.images.get(image.id)
            manifest = await write_manifest(ctx, row, merged.files, base.tree, "upgrade", now(), image=image)
            row = await ctx.db(_commit, row, manifest.row(None), len(merged.conflicts))
        log.info("%s: upgraded to %s, with %d conflicts", row.name, image.name, len(merged.conflicts))
        await sync_with_runtime(ctx, await publish(ctx, row))  # removes the outdated kept container
    finally:
        start_error = await _start_again(ctx, row.name) if was_running else None
    return merged, replaced.id, start_error


async def _start_again(ctx: Context, name: str) -> str | None:
    try:
        await wake(ctx, await ctx.db(sandboxes.get, name))
    except (SandboxdError, LinkLost) as error:
        log.warning("%s: could not be started again after its upgrade: %s", name, error)
        return str(error)
    return None


def image_columns(row: SandboxRow, image: dict[str, object]) -> dict[str, object]:
    return {"image": image, "settings": row.settings | {"image": image["name"]}}


def _commit(db: Transaction, row: SandboxRow, head: SnapshotRow, conflicts: int) -> SandboxRow:
    images = {"image": head.image["name"], "image_id": head.image["id"], "previous_image_id": row.image["id"]}
    events.add(db, row, "sandbox.upgraded", **images, conflict_count=conflicts, replaced_snapshot=row.head)
    return sandboxes.commit(db, row, head, saved_at=head.created_at, **image_columns(row, head.image))
