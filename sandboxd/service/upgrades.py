"""Upgrading a sandbox to a newer image."""

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError
from ..lifecycle import Context
from ..lifecycle.publish import publish
from ..lifecycle.settings import settings_of
from ..lifecycle.upgrade import image_columns, plan, upgrade
from ..models import MAX_CONFLICTS, Conflict, UpgradeRequest, UpgradeResult
from ..snapshots.browse import display_name
from .caller import Caller
from .dispatch import not_repeatable
from .new_sandboxes import check_may_use_image
from .snapshots import ensure_snapshot


@not_repeatable
async def upgrade_sandbox(caller: Caller, name: str, request: UpgradeRequest) -> UpgradeResult:
    ctx = caller.authorize_use(name)
    caller.audit(image=request.image, dry_run="true" if request.dry_run else None)

    async def work() -> UpgradeResult:
        return await upgrade_locked(caller, await ctx.db(sandboxes.get, name), request)

    return await ctx.sessions.with_lock(name, work)


async def upgrade_locked(caller: Caller, row: SandboxRow, request: UpgradeRequest) -> UpgradeResult:
    """Upgrade a sandbox whose lock is held. A trial comes first, so that a refusal ends no process."""
    ctx, wanted = caller.authorize_use(row.name), request.image or row.image["name"]
    if not settings_of(row).persistent:
        raise ConflictError("not_persistent", f"{row.name!r} is not persistent, so it cannot be upgraded.")
    if wanted != row.image["name"]:
        await check_may_use_image(caller, ctx, wanted)
    image = await ctx.runtime.pull_image(wanted)
    ids = {"image_id": image.id, "previous_image_id": row.image["id"]}
    result = UpgradeResult(name=row.name, dry_run=request.dry_run, image=image.name, **ids)
    if image.id == row.image["id"]:
        if image.name != row.image["name"] and not request.dry_run:
            await _rename_image(ctx, row, image.name)
        return result
    with ctx.repository.gc_barrier.job():
        head = await ensure_snapshot(ctx, row, "upgrade", "if_files_changed")
        merged = await plan(ctx, head, image, force=request.force)
    if not request.dry_run:
        await caller.authorize_file_change(row.name)
        row = await ctx.db(sandboxes.get, row.name)
        merged, result.replaced_snapshot, result.start_error = await upgrade(
            ctx, row, image, force=request.force
        )
    first = sorted(merged.conflicts.items())[:MAX_CONFLICTS]
    result.conflicts = [Conflict(path=display_name(path), resolution=how) for path, how in first]
    result.conflict_count, result.held_back = len(merged.conflicts), list(map(display_name, merged.held_back))
    return result


async def _rename_image(ctx: Context, row: SandboxRow, name: str) -> None:
    """Have the sandbox follow another name of the image that it has."""
    columns = image_columns(row, row.image | {"name": name})
    await publish(ctx, await ctx.db(sandboxes.update_row, row, published=False, **columns))
