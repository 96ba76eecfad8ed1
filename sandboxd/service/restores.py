"""Going back to a snapshot's files: rolling a sandbox back, and restoring one path."""

from collections.abc import Iterable
from contextlib import suppress

from ..db import sandboxes, snapshots
from ..db.tables import SnapshotRow
from ..errors import ConflictError, InvalidRequestError, NotFoundError, SandboxdError, UnavailableError
from ..guest.protocol.layout import HOME
from ..guest.protocol.wire import LinkLost
from ..lifecycle import endings
from ..lifecycle.publish import publish
from ..lifecycle.recover import sync_with_runtime
from ..lifecycle.settings import settings_of
from ..lifecycle.snapshot import copy_snapshot
from ..lifecycle.stop import stop
from ..lifecycle.upgrade import image_columns
from ..lifecycle.wake import wake
from ..models import RestoreRequest, RestoreResult, RollbackResult
from ..snapshots import browse
from ..snapshots.comparison import Comparison
from ..snapshots.repository import DamageError
from ..snapshots.restore import missing_parents, put_back
from ..snapshots.trees import Trees
from . import references
from .caller import Caller
from .diffs import compare
from .dispatch import not_repeatable
from .sandboxes import describe
from .snapshot_files import lineage
from .snapshots import ensure_snapshot

MAX_REPORTED, MAX_NOTE = 200, 500


@not_repeatable
async def roll_back(caller: Caller, name: str, reference: str) -> RollbackResult:
    """Stop the sandbox, and make a copy of the snapshot its head. The replaced head stays as its parent."""
    snapshot_id = (await references.resolve(caller, reference, name)).id
    caller.audit(snapshot=snapshot_id)
    ctx = await caller.authorize_file_change(name)

    async def work() -> RollbackResult:
        row = await ctx.db(sandboxes.get, name)
        with ctx.repository.gc_barrier.job():
            target = await ctx.db(snapshots.get, snapshot_id)
            if not settings_of(row).persistent:
                detail = f"{name!r} is not persistent, so it cannot be rolled back."
                raise ConflictError("not_persistent", detail)
            if target.image["id"] != row.image["id"] and target.sandbox_id != row.id:
                detail = f"Snapshot {target.id} began from another image. Create a sandbox from it instead."
                raise ConflictError("other_image", detail)
            before = await stop(ctx, row, "rollback")
            manifest = await copy_snapshot(ctx, before, target, "rollback")
            values: dict[str, object] = {
                "saved_at": manifest.created_at,
                "ending": endings.after_rollback(before),
            }
            if target.image["id"] != row.image["id"]:  # this undoes an upgrade
                values |= image_columns(before, target.image)
            row = await ctx.db(sandboxes.commit, before, manifest.row(None), **values)
        row = await sync_with_runtime(ctx, await publish(ctx, row))  # removes the outdated kept container
        return RollbackResult(**dict(describe(ctx, row)), replaced_snapshot=before.head)

    return await ctx.sessions.with_lock(name, work)


@not_repeatable
async def restore_path(caller: Caller, name: str, request: RestoreRequest) -> RestoreResult:
    """Write one path of a snapshot into a sandbox, between a snapshot for undo and one for the timeline."""
    named = await references.resolve(caller, request.snapshot, name) if request.snapshot else None
    caller.audit(snapshot=named.id if named else None, path=request.path, dry_run="true" * request.dry_run)
    caller.audit_as_routine = request.dry_run
    ctx = caller.authorize_use(name) if request.dry_run else await caller.authorize_file_change(name)
    repository = ctx.repository

    def plan(
        present: SnapshotRow, source: SnapshotRow | None
    ) -> tuple[SnapshotRow, Comparison, RestoreResult]:
        trees, damaged = Trees(repository), list[str]()
        ancestors = lineage(ctx, present.id, caller.grant.sandboxes)
        source = source or _last_different(trees, present, ancestors, request, damaged)
        comparison = _compare(trees, present, source, request)
        path, old, new = comparison.top
        missing_parents(trees, present.tree, path)  # so that a dry run is refused as the restore would be
        present_path, _ = browse.find(trees, present.tree, source.image["cwd"], request.path, follow=False)
        if request.exact and present_path != path:
            detail = f"{request.path} led to {browse.display_name(path)} in that snapshot. Give that path."
            raise InvalidRequestError("invalid_path", detail)
        entry = new or old or browse.get(trees, source, request.path, follow=False)[1]  # the last one raises
        result = RestoreResult(
            entry=browse.describe(path, entry),
            snapshot=source.id,
            replaced_snapshot=present.id,
            changes=comparison.summary(source.id, present.id, MAX_REPORTED, folders=False),
            damaged=damaged,
        )
        return source, comparison, result

    async def work() -> RestoreResult:
        row = await ctx.db(sandboxes.get, name)
        with repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, named.id) if named else None
            if source:  # refuse a wrong path before anything is woken
                await repository.threads(_check_path, Trees(repository), source, request)
            row = row if request.dry_run else await wake(ctx, row)
            before = await ensure_snapshot(ctx, row, "restore", "if_files_changed")
            source, comparison, result = await repository.threads(plan, before, source)
            if request.dry_run or not (result.changes and result.changes.items):
                return result
            caller.audit(snapshot=source.id)
            undo = f"The files as they were just before are in snapshot {before.id}."
            try:
                with ctx.sessions[name].in_use() as link:
                    await put_back(
                        link, repository, before.tree, source.tree, comparison.top, exact=request.exact
                    )
            except SandboxdError as error:
                error.detail += f" {undo}"
                raise
            except LinkLost as error:  # no `retry_after`: an automatic retry would hide that snapshot
                detail = f"The link to the sandbox broke: {error}. {undo}"
                raise UnavailableError("link_lost", detail) from error
        note = f"Restored {result.entry.path}"[:MAX_NOTE]
        with suppress(SandboxdError, LinkLost):  # the restore is done, and a failed save is retried as usual
            await ensure_snapshot(
                ctx, await ctx.db(sandboxes.get, name), "restored", "if_files_changed", note=note
            )
        return result

    return await ctx.sessions.with_lock(name, work)


def _check_path(trees: Trees, source: SnapshotRow, request: RestoreRequest) -> str:
    """Return the path as the snapshot resolves it, if it can be restored from there."""
    path, _ = browse.find(trees, source.tree, source.image["cwd"], request.path, follow=False)
    if path in ("", HOME):
        raise InvalidRequestError("invalid_path", "To put back the whole sandbox, roll it back.")
    if not request.exact:
        browse.get(trees, source, request.path, follow=False)
    return path


def _compare(trees: Trees, present: SnapshotRow, source: SnapshotRow, request: RestoreRequest) -> Comparison:
    """Compare the present files with what restoring from `source` would make of them."""
    path = _check_path(trees, source, request)
    comparison = compare(trees, present.tree, source, path)
    comparison.top, comparison.deletions = comparison.top._replace(path=path), request.exact
    return comparison


def _last_different(
    trees: Trees,
    present: SnapshotRow,
    ancestors: Iterable[SnapshotRow],
    request: RestoreRequest,
    damaged: list[str],
) -> SnapshotRow:
    """Find the newest snapshot that has another version of the path, or else return `present` if it has one.

    The snapshots that cannot be read are added to `damaged`.
    """

    def has_path(snapshot: SnapshotRow) -> bool:
        return bool(browse.find(trees, snapshot.tree, snapshot.image["cwd"], request.path, follow=False)[1])

    for snapshot in ancestors:
        try:
            if has_path(snapshot) and _compare(trees, present, snapshot, request).has_changes():
                return snapshot
        except DamageError:
            damaged.append(snapshot.id)
    if has_path(present):
        return present
    detail = f"No snapshot of {present.sandbox!r} has {request.path}."
    detail += " A relative path starts at its working directory."
    advice = f" {len(damaged)} are damaged: run `sandboxd store verify`." if damaged else ""
    raise NotFoundError("file_not_found", detail + advice, errno="ENOENT")
