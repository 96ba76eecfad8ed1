"""What callers do with a sandbox's snapshots: take, label, delete, roll back, fork, and put a path back."""

from datetime import datetime, timedelta

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow, SnapshotRow, now
from ..errors import ConflictError, InvalidRequestError, SandboxdError, UnavailableError
from ..guest.protocol.layout import HOME
from ..guest.protocol.wire import LinkLost
from ..lifecycle import settings as caps
from ..lifecycle.admission import admit
from ..lifecycle.context import Context
from ..lifecycle.copying import copy
from ..lifecycle.create import create, name_taken
from ..lifecycle.delete import finish_deleting
from ..lifecycle.networking import with_secrets
from ..lifecycle.recover import settle
from ..lifecycle.sessions import settings_of
from ..lifecycle.snapshot import When, note_failure, publish, save, write_manifest
from ..lifecycle.stop import mend_head, stop
from ..lifecycle.wake import revive, wake
from ..models import ForkRequest, RestoreResult, Settings, SnapshotRequest
from ..snapshots import browse
from ..snapshots.capture import Captured
from ..snapshots.records import Manifest
from ..snapshots.restore import put_back
from ..snapshots.trees import Trees
from .dispatch import using


async def take(ctx: Context, name: str, request: SnapshotRequest) -> SnapshotRow:
    async def work() -> SnapshotRow:
        keep_until = now() + timedelta(seconds=request.keep_for) if request.keep_for else None
        row = await ctx.db(sandboxes.get, name)
        return await _snapshot(ctx, row, "manual", "always", request.label, keep_until)

    return await ctx.exclusively(name, work)


async def fork(ctx: Context, name: str, request: ForkRequest) -> SandboxRow:
    async def check_free() -> None:
        if await ctx.db(sandboxes.find, request.name):
            raise name_taken(request.name)

    async def present() -> tuple[SandboxRow, Settings]:
        row = await ctx.db(sandboxes.get, name)
        await check_free()
        await ctx.disks.check_reserve()
        caps.check_resources(ctx, request)
        caps.check_image(ctx, row.image["name"])
        ours = {
            "from_snapshot": (await _snapshot(ctx, row, "fork", "files")).id,
            "image": None,
            "persistent": True,
        }
        secrets = (settings_of(row).secrets if request.inherit_secrets else {}) | request.secrets
        given = request.given(exclude={"name", "inherit_secrets"})
        return row, caps.lowered(ctx, with_secrets(row.settings | given | ours, secrets))

    async def make() -> SandboxRow:
        await check_free()
        return await create(ctx, request.name, settings, wake=False, fork_of=original)

    # One lock at a time, or two sandboxes forking to each other's names would wait for ever.
    original, settings = await ctx.exclusively(name, present)
    return await ctx.exclusively(request.name, make)


async def roll_back(ctx: Context, name: str, snapshot_id: str) -> tuple[SandboxRow, str | None]:
    """History only grows: the new head is a copy of the snapshot, and its parent is what it replaced."""

    async def work() -> tuple[SandboxRow, str | None]:
        row = await ctx.db(sandboxes.get, name)
        with ctx.repository.gc_barrier.job():
            target = await ctx.db(snapshots.get, snapshot_id)
            if not settings_of(row).persistent:
                raise ConflictError(
                    "not_persistent", f"{name!r} is not persistent, so it cannot be rolled back."
                )
            if target.image["id"] != row.image["id"]:
                detail = f"Snapshot {target.id} began from another image. Create a sandbox from it instead."
                raise ConflictError("other_image", detail)
            before = await stop(ctx, row, "rollback")
            manifest = await copy(ctx, before, target, "rollback")
            row = await ctx.db(sandboxes.commit, before, manifest.row(None), saved_at=manifest.created_at)
        return await settle(ctx, await publish(ctx, row)), before.head

    return await ctx.exclusively(name, work)


async def restore_path(ctx: Context, name: str, snapshot_id: str, path: str) -> RestoreResult:
    async def work() -> RestoreResult:
        row, repository = await ctx.db(sandboxes.get, name), ctx.repository
        with repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, snapshot_id)
            where, entry = await repository.threads(browse.get, Trees(repository), source, path, follow=False)
            if where in ("", HOME):
                raise InvalidRequestError("invalid_path", "To put back the whole sandbox, roll it back.")
            before = await _snapshot(ctx, await wake(ctx, row, admit), "restore", "files")
            undo = f"The files as they were just before are in snapshot {before.id}."
            try:
                with using(ctx.sessions[name]) as link:
                    await put_back(link, repository, before.tree, source.tree, where, entry)
            except SandboxdError as error:
                error.detail += f" {undo}"
                raise
            except LinkLost as error:  # not to be retried unasked, which would hide that snapshot
                raise UnavailableError(
                    "link_lost", f"The link to the sandbox broke: {error}. {undo}"
                ) from error
        return RestoreResult(
            entry=browse.describe(where, entry), snapshot=source.id, replaced_snapshot=before.id
        )

    return await ctx.exclusively(name, work)


async def relabel(ctx: Context, snapshot_id: str, label: str | None) -> SnapshotRow:
    async def work() -> SnapshotRow:
        owner = await _owner(ctx, snapshot_id)
        if owner.state == "deleted" and not label:
            detail = "Its sandbox is deleted, so only the label keeps this snapshot. Delete it instead."
            raise ConflictError("label_needed", detail)
        await _record(ctx, await ctx.db(snapshots.relabel, owner, snapshot_id, label))
        return await ctx.db(snapshots.get, snapshot_id)

    return await ctx.exclusively((await _owner(ctx, snapshot_id)).name, work)


async def delete(ctx: Context, snapshot_id: str) -> None:
    async def work() -> None:
        owner = await _owner(ctx, snapshot_id)
        if owner.head == snapshot_id:
            raise ConflictError("snapshot_is_head", f"Snapshot {snapshot_id} is the head of {owner.name!r}.")
        if owner.state != "deleted":
            owner = await publish(ctx, owner)  # the store's record may still name it as the head
        await _record(ctx, await ctx.db(snapshots.drop, owner, snapshot_id))
        await ctx.repository.threads(ctx.repository.delete, Manifest, [snapshot_id])

    await ctx.exclusively((await _owner(ctx, snapshot_id)).name, work)


async def _snapshot(
    ctx: Context,
    row: SandboxRow,
    reason: str,
    when: When,
    label: str | None = None,
    keep_until: datetime | None = None,
) -> SnapshotRow:
    """A head with the present files, whether the sandbox runs or not."""
    await ctx.ping_store()
    row = await revive(ctx, row) if row.holds == "dirty" else await mend_head(ctx, row)
    if not (row.head or ctx.live(row.name) or await ctx.runtime.find_image(row.image["id"])):
        row = await wake(
            ctx, row, admit
        )  # it has never run, and a wake takes the image that has that name now
    if session := ctx.sessions.get(row.name):
        try:
            when = when if row.head else "always"
            row = await save(
                ctx, row, session, reason, when, sealed=False, label=label, keep_until=keep_until
            )
        except (LinkLost, SandboxdError) as error:
            await note_failure(ctx, session, error)
            raise
    elif when == "always" or not row.head:
        with ctx.repository.gc_barrier.job():
            if row.head:
                head = await ctx.db(snapshots.get, row.head)
                same, base = Captured(head.tree, head.size_bytes, 0), head.base
            else:
                image = await ctx.images.get(row.image["id"])
                same, base = Captured(image.tree, image.size_bytes, 0), image.tree
            manifest = await write_manifest(ctx, row, same, base, reason, now(), keep_until=keep_until)
            kept = {"clean_at": manifest.id} if row.head and row.clean_at == row.head else {}
            row = await ctx.db(
                sandboxes.commit, row, manifest.row(label), saved_at=manifest.created_at, **kept
            )
    row = await publish(ctx, row)
    assert row.head
    return await ctx.db(snapshots.get, row.head)


async def _owner(ctx: Context, snapshot_id: str) -> SandboxRow:
    await ctx.ping_store()
    return await ctx.db(snapshots.owner, snapshot_id)


async def _record(ctx: Context, owner: SandboxRow) -> None:
    await (finish_deleting if owner.state == "deleted" else publish)(ctx, owner)
