"""Using a snapshot's files again: forking a sandbox, rolling it back, and restoring one path."""

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow
from ..errors import ConflictError, InvalidRequestError, SandboxdError, UnavailableError
from ..guest.protocol.layout import HOME
from ..guest.protocol.wire import LinkLost
from ..lifecycle import endings
from ..lifecycle.create import create
from ..lifecycle.publish import publish
from ..lifecycle.recover import sync_with_runtime
from ..lifecycle.settings import check_caps, check_image, lower_to_caps, settings_of, with_secrets
from ..lifecycle.snapshot import copy_snapshot
from ..lifecycle.stop import stop
from ..lifecycle.upgrade import image_columns
from ..lifecycle.wake import wake
from ..models import ForkRequest, RestoreResult, RollbackResult, SandboxInfo, Settings
from ..snapshots import browse
from ..snapshots.restore import put_back
from ..snapshots.trees import Trees
from . import peers, references
from .caller import Caller
from .dispatch import not_repeatable
from .new_sandboxes import NO_EXTRAS, Extras
from .sandboxes import describe, name_taken, names_of
from .snapshots import ensure_snapshot


@not_repeatable
async def fork(
    caller: Caller, name: str, request: ForkRequest, extras: Extras = NO_EXTRAS, *, start: bool = False
) -> SandboxInfo:
    """Copy a sandbox. With `start` the copy is woken, and deleted again if that fails."""
    ctx = caller.authorize_use(name)
    caller.authorize_use(request.name)
    caller.audit(to=request.name, settings=names_of(request))

    async def check_name_is_free() -> None:
        if await ctx.db(sandboxes.find, request.name):
            raise name_taken(request.name)

    async def snapshot_original() -> tuple[SandboxRow, Settings]:
        row = await ctx.db(sandboxes.get, name)
        await check_name_is_free()
        await ctx.disks.check_reserve()
        check_caps(ctx.config, request)
        if not row.template:  # the operator chose a template's image
            check_image(ctx.config, ctx.runtime.default_image, row.image["name"])
        head = await ensure_snapshot(ctx, row, "fork", "if_files_changed")
        fixed = {"from_snapshot": head.id, "image": None, "persistent": True}
        secrets = (settings_of(row).secrets if request.inherit_secrets else {}) | request.secrets
        requested = request.given(exclude={"name", "inherit_secrets"})
        return row, lower_to_caps(ctx.config, with_secrets(row.settings | requested | fixed, secrets))

    async def create_fork() -> SandboxRow:
        await check_name_is_free()
        for peer in settings.network.peers.values():  # also those that the fork inherits
            caller.authorize_use(peer)
        peer_ids = await peers.find_ids(caller, settings.network.peers, original)
        columns = extras.columns(caller)
        return await create(
            ctx, request.name, settings, peer_ids, start=start, fork_of=original, columns=columns
        )

    # One lock at a time, or two sandboxes that fork to each other's names would deadlock.
    original, settings = await ctx.sessions.with_lock(name, snapshot_original)
    return describe(ctx, await ctx.sessions.with_lock(request.name, create_fork))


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
async def restore_path(caller: Caller, name: str, reference: str, path: str) -> RestoreResult:
    """Wake the sandbox, take a snapshot for undoing, and write one path of the given snapshot into it."""
    snapshot_id = (await references.resolve(caller, reference, name)).id
    caller.audit(snapshot=snapshot_id, path=path)
    ctx = await caller.authorize_file_change(name)

    async def work() -> RestoreResult:
        row, repository = await ctx.db(sandboxes.get, name), ctx.repository
        with repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, snapshot_id)
            where, entry = await repository.threads(browse.get, Trees(repository), source, path, follow=False)
            if where in ("", HOME):
                raise InvalidRequestError("invalid_path", "To put back the whole sandbox, roll it back.")
            before = await ensure_snapshot(ctx, await wake(ctx, row), "restore", "if_files_changed")
            undo = f"The files as they were just before are in snapshot {before.id}."
            try:
                with ctx.sessions[name].in_use() as link:
                    await put_back(link, repository, before.tree, source.tree, where, entry)
            except SandboxdError as error:
                error.detail += f" {undo}"
                raise
            except LinkLost as error:  # no `retry_after`: an automatic retry would hide that snapshot
                detail = f"The link to the sandbox broke: {error}. {undo}"
                raise UnavailableError("link_lost", detail) from error
        restored = browse.describe(where, entry)
        return RestoreResult(entry=restored, snapshot=source.id, replaced_snapshot=before.id)

    return await ctx.sessions.with_lock(name, work)
