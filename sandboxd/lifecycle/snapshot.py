"""Taking a snapshot of a container, or copying another snapshot.

The order of writes makes a crash harmless: first the packs, then the manifest, then the database, and last
the sandbox's record in the store.
"""

import logging
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal

from .. import metrics
from ..db import index, sandboxes, snapshots
from ..db.tables import SandboxRow, SnapshotRow, now
from ..errors import ConflictError, SandboxdError, UnavailableError
from ..guest.protocol.layout import COMMANDS, HOME
from ..runtimes import Image
from ..snapshots.browse import changes, find
from ..snapshots.capture import Base, Captured, Processes, capture
from ..snapshots.contents import records
from ..snapshots.difference import differences
from ..snapshots.edit import Edits
from ..snapshots.maintenance.references import is_damaged, tree_refs
from ..snapshots.records import ImageRecord, Manifest
from ..snapshots.repository import DamageError, Repository
from ..snapshots.trees import Trees
from ..snapshots.writer import Writer
from . import states
from .context import Context
from .handshake import read_status
from .publish import publish
from .sessions import Session
from .settings import limits_of

log = logging.getLogger(__name__)

When = Literal["always", "if_changed", "if_files_changed"]
"""When a capture becomes a snapshot. The last ignores the command journal, and changes of times alone."""

EXTRA_MEMORY_MB = 8192
MAX_EXCESS_MB = 32 << 10  # how far one capture may exceed `disk_mb`, so that no guest can send for ever


async def save(
    ctx: Context,
    row: SandboxRow,
    session: Session,
    reason: str,
    when: When,
    *,
    sealed: bool,
    full: bool = False,
    label: str | None = None,
    keep_until: datetime | None = None,
    note: str | None = None,
) -> SandboxRow:
    """Capture a live session's files and make them the head. Returns once the snapshot is durable.

    With `full`, the guest looks at every file, and not only where it saw changes. A sealed guest always does.
    """
    assert row.container_image
    with ctx.repository.gc_barrier.job():
        head = await ctx.db(snapshots.get, row.head) if row.head else None
        image = await ctx.images.find(row.container_image, row.container)
        bases = _bases(head, image)
        image = image or await ctx.images.stored(row.container_image)
        previous = head.tree if head else image.tree if image else None
        began, started = now(), time.monotonic()
        if sealed:
            captured = await _capture_sealed(ctx, row, session, bases, previous)
        else:
            # Most of the data is sent while processes run, so that they are frozen only briefly.
            captured = await _capture(ctx, session, bases, previous, "running", full)
            if not captured.activity_fingerprint and await _differs(ctx, previous, captured.tree, when):
                began, first = now(), captured
                captured = await _capture(ctx, session, [Base(first.tree), *bases], previous, "frozen", full)
                captured = captured.after(first)
        captured = captured._replace(
            stats=captured.stats.model_copy(update={"seconds": time.monotonic() - started})
        )

        kept_bytes = max(0, captured.size_bytes - (image.size_bytes if image else 0))
        saved = {"saved_at": began, "unsaved_since": began, "save_error": None, "kept_bytes": kept_bytes}
        if row.sync_token and (await read_status(session.link)).synced == row.sync_token:
            saved["sync_token"] = None  # from now on the container is trusted, even if it loses its token
        required = when == "always" or (when == "if_changed" and not head)
        if required or await _differs(ctx, previous, captured.tree, when):
            base = head.base if head else previous or captured.tree
            manifest = await write_manifest(
                ctx, row, captured, base, reason, began, keep_until=keep_until, note=note
            )
            row = await ctx.db(sandboxes.commit, row, manifest.row(label), **saved)
        else:
            row = await ctx.db(sandboxes.update_row, row, **saved)
    row = await publish(ctx, row)
    session.note_saved(started, captured.activity_fingerprint, captured.stats.frozen_seconds)
    return row


async def record_save_error(ctx: Context, session: Session, error: Exception) -> None:
    """After a failed save, leave the sandbox running, show the cause in its `save_error`, and retry later."""
    metrics.SNAPSHOT_FAILURES.inc()
    session.back_off(error)
    with suppress(SandboxdError):
        row = await ctx.db(sandboxes.get, session.name)
        if row.session_id == session.id:
            row = await ctx.db(sandboxes.set_save_error, row, str(error) or repr(error))
            if row.state == "stopping":
                await ctx.db(states.cancel_stop, row)


async def copy_snapshot(ctx: Context, row: SandboxRow, source: SnapshotRow, reason: str) -> Manifest:
    """Write a manifest for `row` with the files of `source`. Call and commit it within one GC barrier job.

    The sandbox keeps its own command journal. So no command id runs twice after a rollback, and a fork does
    not get the output of another sandbox's commands.
    """
    own_tree = (await ctx.db(snapshots.get, row.head)).tree if row.head else None
    captured = await ctx.repository.threads(_replace_journal, ctx.repository, source.tree, own_tree)
    image = Image.model_validate(source.image)
    return await write_manifest(ctx, row, captured, source.base, reason, now(), source.id, image=image)


async def write_manifest(
    ctx: Context,
    row: SandboxRow,
    captured: Captured,
    base: str,
    reason: str,
    created_at: datetime,
    source: str | None = None,
    keep_until: datetime | None = None,
    image: Image | None = None,
    note: str | None = None,
) -> Manifest:
    """Store a new snapshot's manifest. `source` is the snapshot that it is a copy of, if any.

    Give `image` if the snapshot changes the sandbox's image.
    """
    manifest = Manifest(
        id=secrets.token_hex(8),
        tree=captured.tree,
        base=base,
        sandbox_id=row.id,
        sandbox=row.name,
        parent=row.head or source,
        source=source,
        reason=reason,
        note=note,
        keep_until=keep_until,
        created_at=created_at,
        image=image or Image.model_validate(row.image),
        size_bytes=captured.size_bytes,
        stored_bytes=captured.stored_bytes,
        stats=captured.stats,
    )
    await ctx.repository.threads(ctx.repository.save, manifest)
    metrics.SNAPSHOTS.labels(reason).inc()
    return manifest


async def head_is_damaged(ctx: Context, row: SandboxRow) -> bool:
    """Whether the head is known to be damaged. The container may then have the only good copy of a file."""
    # The database is asked first, because a slow store may be blocking the repository's threads.
    if not row.head or not await ctx.db(index.damaged):
        return False
    return await _tree_is_damaged(ctx, (await ctx.db(snapshots.get, row.head)).tree)


async def _tree_is_damaged(ctx: Context, tree: str) -> bool:
    return await ctx.repository.threads(is_damaged, ctx.repository, tree_refs([tree]))


def _bases(head: SnapshotRow | None, image: ImageRecord | None) -> list[Base]:
    """List what the guest can compare its files with, cheapest first. `Base(None)` reads every file."""
    bases = [Base(head.tree)] if head else []
    if not image:
        return [*bases, Base(None)]
    bases += [Base(head.tree, image.listing, restored=True)] if head else []
    return [*bases, Base(image.tree, image.listing)]


async def _capture(
    ctx: Context,
    session: Session,
    bases: list[Base],
    previous: str | None,
    processes: Processes,
    full: bool = True,
) -> Captured:
    """Capture a tree without known damage. Reading every file again also repairs other snapshots."""
    captured = None
    with suppress(DamageError):
        captured = await _capture_changes(ctx, session, bases, processes, full)
    if not captured or await _tree_is_damaged(ctx, captured.tree):
        log.warning("%s: its files are damaged in the store, so all are read again", session.name)
        everything = await _capture_changes(ctx, session, [Base(None)], processes, full)
        captured = everything.after(captured) if captured else everything
    # The guest saves its stat cache under the new tree, and keeps the previous one in case our commit fails.
    await session.link.call("file_listing", tree=captured.tree, keep=[previous] if previous else [])
    return captured


async def _capture_changes(
    ctx: Context, session: Session, bases: list[Base], processes: Processes, full: bool
) -> Captured:
    """Capture the changes since the first of `bases` that the guest has a stat cache for."""
    link, disk_mb, spool = session.link, session.settings.disk_mb, ctx.config.data_dir
    limit = (disk_mb + MAX_EXCESS_MB) << 20 if disk_mb and bases[0].tree else None
    try:
        return await capture(
            link, ctx.repository, bases[0], processes, full=full, spool_in=spool, max_bytes=limit
        )
    except SandboxdError as error:
        if error.code != "no_listing" or not bases[1:]:
            raise
    return await _capture_changes(ctx, session, bases[1:], processes, full)


async def _capture_sealed(
    ctx: Context, row: SandboxRow, session: Session, bases: list[Base], previous: str | None
) -> Captured:
    """Capture a sealed guest. If it runs out of memory, lend it more: the limit is for users' processes."""
    try:
        return await _capture(ctx, session, bases, previous, "gone")
    except SandboxdError as error:
        if error.code != "out_of_memory":
            raise
    assert row.container
    limits = limits_of(session.settings)
    await ctx.runtime.set_limits(row.container, replace(limits, memory_mb=limits.memory_mb + EXTRA_MEMORY_MB))
    try:
        return await _capture(ctx, session, bases, previous, "gone")
    finally:
        with suppress(ConflictError, UnavailableError):  # the next start lowers the limit instead
            await ctx.runtime.set_limits(row.container, limits)


async def _differs(ctx: Context, old: str | None, new: str, when: When) -> bool:
    def files_differ(old: str) -> bool:
        trees = Trees(ctx.repository)
        try:
            return any(changes(trees, trees.root(old), trees.root(new), hide=COMMANDS))
        except DamageError:
            return True

    if old is None or old == new or when != "if_files_changed":
        return old != new
    return await ctx.repository.threads(files_differ, old) or await _tree_is_damaged(ctx, old)


def _replace_journal(repository: Repository, tree: str, journal_from: str | None) -> Captured:
    trees, writer, edits = Trees(repository), Writer(repository), Edits()
    edits.remove(COMMANDS)
    with suppress(DamageError):  # a rollback is the way out of a damaged head, so damaged journal is dropped
        _, home = find(trees, journal_from, "/", HOME, follow=False) if journal_from else ("", None)
        _, journal = find(trees, journal_from, "/", COMMANDS, follow=False) if journal_from else ("", None)
        if home and home.is_dir and journal:
            deque(records(trees, differences(trees, None, journal)), maxlen=0)  # reads it, to find damage
            edits.put(HOME, home._replace(content=None))
            edits.put(COMMANDS, journal)
    tree, root = edits.write(trees, writer, tree)
    writer.flush()
    return Captured(tree, root.size, writer.stored_bytes)
