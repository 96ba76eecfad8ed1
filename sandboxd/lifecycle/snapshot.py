"""Making a sandbox durable, in the write order: packs, manifest, database, the store's record."""

import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal

from .. import metrics
from ..db import sandboxes, snapshots
from ..db.lease import LeaseLostError
from ..db.tables import SandboxRow, SnapshotRow, now
from ..errors import ConflictError, SandboxdError
from ..guest.protocol.layout import COMMANDS
from ..link import parse
from ..runtimes import Image
from ..snapshots.browse import changes
from ..snapshots.capture import Base, Captured, Processes, capture
from ..snapshots.records import ImageRecord, Manifest, SandboxRecord
from ..snapshots.repository import DamageError, Repository
from ..snapshots.trees import Trees
from .context import Context
from .damage import tree_is_damaged
from .sessions import Session, Status, limits_of

log = logging.getLogger(__name__)

# When a capture becomes a snapshot: "always"; if anything "differs" from the head; or only if "files" do,
# which leaves out the command journal and times alone.
When = Literal["always", "differs", "files"]

EXTRA_MEMORY_MB = 8192
MAX_EXCESS_MB = 32 << 10  # of one capture over `disk_mb`, so that no guest can send for ever


async def save(
    ctx: Context,
    row: SandboxRow,
    session: Session,
    reason: str,
    when: When,
    *,
    sealed: bool,
    label: str | None = None,
    keep_until: datetime | None = None,
) -> SandboxRow:
    assert row.container_image
    with ctx.repository.gc_barrier.job():
        head = await ctx.db(snapshots.get, row.head) if row.head else None
        image = await ctx.images.find(row.container_image, row.container)
        bases = _bases(head, image)
        image = image or await ctx.images.stored(row.container_image)
        last = head.tree if head else image.tree if image else None
        began, started = now(), time.monotonic()
        if sealed:
            captured = await _capture_sealed(ctx, row, session, bases, last)
        else:
            # Most of the data goes while processes run, so that the freeze has little left to read.
            captured = await _capture(ctx, session, bases, last, "running")
            if not captured.activity_fingerprint and await _differs(ctx, last, captured.tree, when):
                began, first = now(), captured
                captured = await _capture(ctx, session, [Base(first.tree), *bases], last, "frozen")
                captured = captured._replace(stored_bytes=first.stored_bytes + captured.stored_bytes)

        saved = {
            "saved_at": began,
            "unsaved_since": began,
            "save_error": None,
            "kept_bytes": max(0, captured.size_bytes - (image.size_bytes if image else 0)),
        }
        if row.sync_token and parse(Status, await session.link.call("status")).synced == row.sync_token:
            saved["sync_token"] = None  # from now on the container is trusted, even if it loses its token
        wanted = when == "always" or (when == "differs" and not head)
        if wanted or await _differs(ctx, last, captured.tree, when):
            base = head.base if head else last or captured.tree
            manifest = await write_manifest(ctx, row, captured, base, reason, began, keep_until=keep_until)
            row = await ctx.db(sandboxes.commit, row, manifest.row(label), **saved)
        else:
            row = await ctx.db(sandboxes.advance, row, **saved)
    row = await publish(ctx, row)
    session.note_saved(started, captured.activity_fingerprint)
    return row


async def write_manifest(
    ctx: Context,
    row: SandboxRow,
    captured: Captured,
    base: str,
    reason: str,
    created_at: datetime,
    source: str | None = None,
    keep_until: datetime | None = None,
) -> Manifest:
    """`source` is the snapshot that it copies, and also its parent if the sandbox has no head."""
    manifest = Manifest(
        id=secrets.token_hex(8),
        tree=captured.tree,
        base=base,
        sandbox_id=row.id,
        sandbox=row.name,
        parent=row.head or source,
        source=source,
        reason=reason,
        keep_until=keep_until,
        created_at=created_at,
        image=Image.model_validate(row.image),
        size_bytes=captured.size_bytes,
        stored_bytes=captured.stored_bytes,
    )
    await ctx.repository.threads(ctx.repository.save, manifest)
    metrics.SNAPSHOTS.labels(reason).inc()
    return manifest


async def note_failure(ctx: Context, session: Session, error: Exception) -> None:
    """The container has the newest files, so it stays, and its status says why they are not saved."""
    metrics.SNAPSHOT_FAILURES.inc()
    session.back_off(error)
    with suppress(SandboxdError):
        row = await ctx.db(sandboxes.get, session.name)
        if row.session_id == session.id:
            await ctx.db(sandboxes.advance, row, state="running", save_error=str(error) or repr(error))


async def publish(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Bring the store's record up to date, so that the database can be rebuilt."""
    if row.published:
        return row
    await write_record(ctx, row)
    return await ctx.db(sandboxes.advance, row, published=True)


async def write_record(ctx: Context, row: SandboxRow) -> None:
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
        set_up=row.set_up,
        snapshot_labels=await ctx.db(snapshots.labels, row.id),
    )
    await ctx.repository.threads(_save_record, ctx.repository, record)


def _save_record(repository: Repository, record: SandboxRecord) -> None:
    """The store cannot refuse a daemon that has stalled, so one that finds it was late has that mended."""
    repository.save(record)
    if (lease := repository.db.lease) and not lease.holds():
        if not repository.db.run_unfenced(sandboxes.unpublish, record.id):
            repository.save(record.model_copy(update={"deleted": True, "head": None, "snapshot_labels": {}}))
        raise LeaseLostError


def _bases(head: SnapshotRow | None, image: ImageRecord | None) -> list[Base]:
    """What the guest can compare its files with, cheapest first. With no image, it may read them all."""
    bases = [Base(head.tree)] if head else []
    if not image:
        return [*bases, Base(None)]
    bases += [Base(head.tree, image.listing, restored=True)] if head else []
    return [*bases, Base(image.tree, image.listing)]


async def _capture(
    ctx: Context, session: Session, bases: list[Base], keep: str | None, processes: Processes
) -> Captured:
    """A tree with no known damage. Reading the container in full mends what it shares with other trees."""
    captured = None
    with suppress(DamageError):
        captured = await _capture_changes(ctx, session, bases, processes)
    if not captured or await tree_is_damaged(ctx, captured.tree):
        log.warning("%s: its files are damaged in the store, so all are read again", session.name)
        stored = captured.stored_bytes if captured else 0
        captured = await _capture_changes(ctx, session, [Base(None)], processes)
        captured = captured._replace(stored_bytes=stored + captured.stored_bytes)
    await session.link.call("file_listing", tree=captured.tree, keep=[keep] if keep else [])
    return captured


async def _capture_changes(
    ctx: Context, session: Session, bases: list[Base], processes: Processes
) -> Captured:
    """Against the first of `bases` that the guest has a listing for."""
    disk_mb = session.settings.disk_mb
    most_bytes = (disk_mb + MAX_EXCESS_MB) << 20 if disk_mb and bases[0].tree else None
    try:
        return await capture(
            session.link, ctx.repository, bases[0], processes, ctx.config.data_dir, ctx.captures, most_bytes
        )
    except SandboxdError as error:
        if error.code != "no_listing" or not bases[1:]:
            raise
    return await _capture_changes(ctx, session, bases[1:], processes)


async def _capture_sealed(
    ctx: Context, row: SandboxRow, session: Session, bases: list[Base], keep: str | None
) -> Captured:
    try:
        return await _capture(ctx, session, bases, keep, "gone")
    except SandboxdError as error:
        if error.code != "out_of_memory":
            raise
    async with _more_memory(ctx, row, session):
        return await _capture(ctx, session, bases, keep, "gone")


@asynccontextmanager
async def _more_memory(ctx: Context, row: SandboxRow, session: Session) -> AsyncIterator[None]:
    """The limit is for the user's processes, and they are gone."""
    assert row.container
    limits = limits_of(session.settings)
    await ctx.runtime.set_limits(row.container, replace(limits, memory_mb=limits.memory_mb + EXTRA_MEMORY_MB))
    try:
        yield
    finally:
        with suppress(ConflictError):
            await ctx.runtime.set_limits(row.container, limits)


async def _differs(ctx: Context, old: str | None, new: str, when: When) -> bool:
    if old is None:
        return True

    def files_differ() -> bool:
        trees = Trees(ctx.repository)
        try:
            return any(changes(trees, trees.root(old), trees.root(new), hide=COMMANDS))
        except DamageError:
            return True

    return old != new and (
        when != "files" or await ctx.repository.threads(files_differ) or await tree_is_damaged(ctx, old)
    )
