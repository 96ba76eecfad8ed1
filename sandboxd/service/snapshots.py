"""Taking, listing, labelling and deleting snapshots."""

from datetime import datetime, timedelta
from functools import partial
from typing import get_args

from ..db import sandboxes, snapshots
from ..db.paging import invalid_cursor
from ..db.tables import SandboxRow, SnapshotRow, now
from ..errors import ConflictError, SandboxdError
from ..guest.protocol.wire import LinkLost
from ..lifecycle import Context
from ..lifecycle.delete import delete_snapshot, publish_labels
from ..lifecycle.publish import publish
from ..lifecycle.recover import recover
from ..lifecycle.settings import settings_of
from ..lifecycle.snapshot import When, record_save_error, save, write_manifest
from ..lifecycle.stop import repair_head, stop
from ..lifecycle.wake import wake
from ..models import Page, RequestedReason, SnapshotInfo, SnapshotRequest
from ..snapshots.capture import Captured
from . import references
from .caller import Caller
from .dispatch import get_row, not_repeatable
from .paging import Cursor, first_page


@not_repeatable
async def take(
    caller: Caller, name: str, request: SnapshotRequest, *, and_stop: bool = False
) -> SnapshotInfo:
    """Take a snapshot. With `and_stop` the sandbox stops first, or last if a stop deletes it."""
    ctx = caller.authorize_use(name)

    async def work() -> SnapshotRow:
        keep_until = now() + timedelta(seconds=request.keep_for) if request.keep_for else None
        row = await get_row(ctx, name)
        persistent = settings_of(row).persistent
        if and_stop and persistent:
            row = await stop(ctx, row, "snapshot")
        snapshot = await ensure_snapshot(
            ctx, row, request.reason, "always", request.label, keep_until, note=request.note
        )
        row = await ctx.db(sandboxes.get, name)
        if seconds := request.expires_after:
            row = await publish(ctx, await ctx.db(snapshots.set_expiry, row, snapshot.id, seconds))
        if and_stop and not persistent:
            await stop(ctx, row, "snapshot")
        return await ctx.db(snapshots.get, snapshot.id) if request.label else snapshot

    snapshot = await ctx.sessions.with_lock(name, work)
    caller.audit(snapshot=snapshot.id)
    return (await _describe(caller, [snapshot]))[0]


async def get(caller: Caller, snapshot_id: str) -> SnapshotInfo:
    _, row = await caller.load_snapshot(snapshot_id)
    return (await _describe(caller, [row]))[0]


async def list_of_sandbox(
    caller: Caller, name: str, label: str | None, cursor: Cursor, limit: int
) -> Page[SnapshotInfo]:
    ctx = caller.authorize_read(name)
    rows, next_cursor = await ctx.db(snapshots.search, name, label, cursor, limit, live_only=True)
    return Page(items=await _describe(caller, rows), next_cursor=next_cursor)


async def search(
    caller: Caller,
    name: str | None,
    parent: str | None,
    label: str | None,
    cursor: Cursor,
    limit: int,
    *,
    labelled: bool = False,
    ascending: bool = False,
) -> Page[SnapshotInfo]:
    ctx, patterns = caller.authorize_search()
    search = partial(
        snapshots.search, parent=parent, labelled=labelled, patterns=patterns, ascending=ascending
    )
    rows, next_cursor = await ctx.db(search, name, label, cursor, limit)
    return Page(items=await _describe(caller, rows), next_cursor=next_cursor)


async def find(caller: Caller, reference: str, sandbox: str | None) -> Page[SnapshotInfo]:
    row = await references.resolve(caller, reference, sandbox)
    return Page(items=await _describe(caller, [row]), next_cursor=None)


async def find_by_label(caller: Caller, label: str) -> Page[SnapshotInfo]:
    """Find the newest snapshot with this label. Other tokens cannot supply it from sandboxes they created."""
    ctx, patterns = caller.authorize_search()
    row = await ctx.db(snapshots.newest_labelled, label, patterns, caller.token_name)
    return Page(items=await _describe(caller, [row] if row else []), next_cursor=None)


async def lineage(caller: Caller, snapshot_id: str, cursor: Cursor, limit: int) -> Page[SnapshotInfo]:
    ctx, patterns = caller.authorize_search()
    await caller.authorize_snapshot(snapshot_id)
    if cursor and not await ctx.db(snapshots.find, cursor, patterns):
        raise invalid_cursor()
    rows = await ctx.db(snapshots.lineage, cursor or snapshot_id, patterns, limit + 2)
    return first_page(await _describe(caller, rows[1:] if cursor else rows), lambda info: info.id, limit)


async def relabel(caller: Caller, snapshot_id: str, label: str | None) -> SnapshotInfo:
    caller.refuse_read_only()
    ctx = await caller.authorize_snapshot(snapshot_id)

    async def work() -> SnapshotRow:
        row = await _sandbox_of(ctx, snapshot_id)
        if row.state == "deleted" and not label:
            detail = "Its sandbox is deleted, so only the label keeps this snapshot. Delete it instead."
            raise ConflictError("label_needed", detail)
        await publish_labels(ctx, await ctx.db(snapshots.relabel, row, snapshot_id, label))
        return await ctx.db(snapshots.get, snapshot_id)

    snapshot = await ctx.sessions.with_lock((await _sandbox_of(ctx, snapshot_id)).name, work)
    caller.audit_sandbox = snapshot.sandbox
    return (await _describe(caller, [snapshot]))[0]


@not_repeatable
async def delete(caller: Caller, snapshot_id: str, *, even_head: bool = False) -> None:
    """Delete a snapshot. With `even_head`, a sandbox's head loses its label, and so expires later."""
    caller.refuse_read_only()
    ctx, snapshot = await caller.load_snapshot(snapshot_id)
    caller.audit_sandbox = snapshot.sandbox

    async def work() -> None:
        row = await _sandbox_of(ctx, snapshot_id)
        if row.head == snapshot_id and not even_head:
            raise ConflictError("snapshot_is_head", f"Snapshot {snapshot_id} is the head of {row.name!r}.")
        await delete_snapshot(ctx, row, snapshot_id)

    await ctx.sessions.with_lock((await _sandbox_of(ctx, snapshot_id)).name, work)


async def ensure_snapshot(
    ctx: Context,
    row: SandboxRow,
    reason: str,
    when: When,
    label: str | None = None,
    keep_until: datetime | None = None,
    *,
    full: bool = False,
    note: str | None = None,
) -> SnapshotRow:
    """Take a snapshot if `when` asks for one, whether the sandbox runs or not, and return the head.

    The caller must hold the lock.
    """
    await ctx.ping_store()
    row = await recover(ctx, row) if row.container_state == "dirty" else await repair_head(ctx, row)
    if not (row.head or ctx.sessions.live(row.name) or await ctx.runtime.find_image(row.image["id"])):
        row = await wake(ctx, row)  # it never ran and its image is gone; a wake takes the one with that name
    when = when if row.head else "always"
    # No later snapshot makes up for what a fork or a labelled snapshot lacks, or a restore overwrites.
    full = full or reason not in get_args(RequestedReason) or bool(label)
    if session := ctx.sessions.get(row.name):
        try:
            row = await save(
                ctx,
                row,
                session,
                reason,
                when,
                sealed=False,
                full=full,
                label=label,
                keep_until=keep_until,
                note=note,
            )
        except (LinkLost, SandboxdError) as error:
            await record_save_error(ctx, session, error)
            raise
    elif when == "always":  # a stopped sandbox has the files of its head, or else of its image
        with ctx.repository.gc_barrier.job():
            if row.head:
                head = await ctx.db(snapshots.get, row.head)
                files, base = Captured(head.tree, head.size_bytes, 0), head.base
            else:
                image = await ctx.images.get(row.image["id"])
                files, base = Captured(image.tree, image.size_bytes, 0), image.tree
            new = await write_manifest(ctx, row, files, base, reason, now(), keep_until=keep_until, note=note)
            still_clean = {"clean_snapshot": new.id} if row.head and row.clean_snapshot == row.head else {}
            row = await ctx.db(sandboxes.commit, row, new.row(label), saved_at=new.created_at, **still_clean)
    row = await publish(ctx, row)
    assert row.head
    return await ctx.db(snapshots.get, row.head)


async def _sandbox_of(ctx: Context, snapshot_id: str) -> SandboxRow:
    await ctx.ping_store()
    return await ctx.db(snapshots.sandbox_of, snapshot_id)


async def _describe(caller: Caller, rows: list[SnapshotRow]) -> list[SnapshotInfo]:
    """Turn rows into models. A parent or source that the token does not cover is shown as None."""
    ctx, patterns = caller.authorize_search()
    copied = SnapshotInfo.model_fields.keys() - {"image", "architecture"}
    items = []
    for row in rows:
        fields = {field: getattr(row, field) for field in copied}
        items.append(SnapshotInfo(**fields, image=row.image["name"], architecture=row.image["architecture"]))
    if "*" not in patterns:
        visible = {row.id for row in rows}
        others = {key for row in rows for key in (row.parent, row.source) if key} - visible
        visible |= await ctx.db(snapshots.visible, others, patterns)
        for item in items:
            item.parent, item.source = (key if key in visible else None for key in (item.parent, item.source))
    return items
