"""Queries on snapshots."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Select, delete, literal, or_, select, update

from ..errors import NotFoundError
from . import sandboxes
from .database import Transaction
from .names import EVERY_NAME, CreatorsPatterns, NamePatterns, name_matches
from .paging import EPOCH, page
from .sandboxes import LIVE
from .tables import SandboxRow, SnapshotRow, now


def _within(patterns: NamePatterns) -> Select[SnapshotRow]:
    """Select the snapshots of the sandboxes whose names match.

    Only `*` and the creator match those of a deleted sandbox, so the next user of its name cannot read them.
    """
    if "*" in patterns:
        return select(SnapshotRow)
    owned = (
        or_(LIVE, SandboxRow.created_by == patterns.creator)
        if isinstance(patterns, CreatorsPatterns)
        else LIVE
    )
    sandbox = select(SandboxRow.id).where(
        SandboxRow.id == SnapshotRow.sandbox_id, owned, name_matches(SandboxRow.name, patterns)
    )
    return select(SnapshotRow).where(sandbox.exists())


def find(db: Transaction, snapshot_id: str, patterns: NamePatterns = EVERY_NAME) -> SnapshotRow | None:
    return db.scalar(_within(patterns).where(SnapshotRow.id == snapshot_id))


def starting_with(db: Transaction, prefix: str, patterns: NamePatterns, limit: int) -> list[SnapshotRow]:
    """Return snapshots whose id begins with `prefix`, which must be hexadecimal."""
    return list(db.scalars(_within(patterns).where(SnapshotRow.id.startswith(prefix)).limit(limit)))


def head_at(db: Transaction, later: SnapshotRow, moment: datetime) -> SnapshotRow | None:
    """Return the snapshot that was the head of `later`'s sandbox at a time, as far as snapshots remain.

    If none is that old, return the snapshot that the sandbox began as, or None if it began as its image.
    """
    own = select(SnapshotRow).filter_by(sandbox_id=later.sandbox_id).limit(1)
    earlier = own.where(SnapshotRow.created_at <= min(max(moment, EPOCH), later.created_at))
    if found := db.scalar(earlier.order_by(SnapshotRow.created_at.desc())):
        return found
    first = db.scalar(own.order_by(SnapshotRow.created_at))
    return first if first and is_origin(first) else None


def is_origin(snapshot: SnapshotRow) -> bool:
    """Whether a snapshot holds the files that its sandbox was created with, from a template or a copy."""
    return snapshot.reason == "template" or (snapshot.reason == "fork" and bool(snapshot.source))


def visible(db: Transaction, ids: set[str], patterns: NamePatterns) -> set[str]:
    return set(db.scalars(_within(patterns).with_only_columns(SnapshotRow.id).where(SnapshotRow.id.in_(ids))))


def get(db: Transaction, snapshot_id: str, patterns: NamePatterns = EVERY_NAME) -> SnapshotRow:
    if row := find(db, snapshot_id, patterns):
        return row
    raise NotFoundError("snapshot_not_found", f"There is no snapshot with the id {snapshot_id!r}.")


def head_tree(db: Transaction, name: str) -> str | None:
    head = sandboxes.get(db, name).head
    return get(db, head).tree if head else None


def sandbox_of(db: Transaction, snapshot_id: str) -> SandboxRow:
    return db.get_one(SandboxRow, get(db, snapshot_id).sandbox_id)


def everything(db: Transaction) -> list[SnapshotRow]:
    return list(db.scalars(select(SnapshotRow).order_by(SnapshotRow.created_at)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(SnapshotRow.id)))


def trees(db: Transaction, but_for: set[str]) -> set[tuple[str, str]]:
    """Return each snapshot's tree and its image's tree, except for the snapshots in `but_for`."""
    rows = db.execute(select(SnapshotRow.id, SnapshotRow.tree, SnapshotRow.base))
    return {(tree, base) for snapshot_id, tree, base in rows if snapshot_id not in but_for}


def of_sandbox(db: Transaction, sandbox_id: str) -> list[SnapshotRow]:
    return list(db.scalars(select(SnapshotRow).where(SnapshotRow.sandbox_id == sandbox_id)))


def search(
    db: Transaction,
    name: str | None,
    label: str | None,
    cursor: str | None,
    limit: int,
    *,
    live_only: bool = False,
    labelled: bool = False,
    parent: str | None = None,
    patterns: NamePatterns = EVERY_NAME,
    ascending: bool = False,
) -> tuple[list[SnapshotRow], str | None]:
    """Return a page of snapshots. Unless `live_only`, `name` also matches deleted sandboxes."""
    rows = _within(patterns)
    if name and live_only:
        rows = rows.where(SnapshotRow.sandbox_id == sandboxes.get(db, name).id)
    elif name:
        rows = rows.where(SnapshotRow.sandbox == name)
    if label:
        rows = rows.where(SnapshotRow.label == label)
    if labelled:
        rows = rows.where(SnapshotRow.label.is_not(None))
    if parent:
        rows = rows.where(SnapshotRow.parent == parent)
    return page(db, rows, SnapshotRow.created_at, cursor, limit, ascending=ascending)


def newest_labelled(
    db: Transaction, label: str, patterns: NamePatterns, creator: str | None
) -> SnapshotRow | None:
    """Find the newest snapshot with a label, among the sandboxes that the operator or `creator` created."""
    made_by = or_(SandboxRow.created_by.is_(None), SandboxRow.created_by == creator)
    trusted = select(SandboxRow.id).where(made_by)
    rows = _within(patterns).where(SnapshotRow.label == label, SnapshotRow.sandbox_id.in_(trusted))
    return db.scalar(rows.order_by(SnapshotRow.created_at.desc()).limit(1))


def lineage(db: Transaction, snapshot_id: str, patterns: NamePatterns, limit: int) -> list[SnapshotRow]:
    """Return the snapshot and its ancestors, across forks, up to the first that the patterns do not cover.

    The list ends after `limit` snapshots.
    """
    line = [get(db, snapshot_id, patterns)]
    columns = SnapshotRow.id, SnapshotRow.parent
    chain = select(*columns, literal(1).label("depth")).filter_by(id=snapshot_id).cte(recursive=True)
    parents = select(*columns, chain.c.depth + 1).where(
        SnapshotRow.id == chain.c.parent, chain.c.depth < limit
    )
    ids = select(chain.union_all(parents).c.id)
    rows = {row.id: row for row in db.scalars(_within(patterns).where(SnapshotRow.id.in_(ids)))}
    while parent := rows.get(line[-1].parent or ""):
        line.append(parent)
    return line


def labels(db: Transaction, sandbox_id: str) -> dict[str, str]:
    rows = db.execute(select(SnapshotRow.id, SnapshotRow.label).where(SnapshotRow.sandbox_id == sandbox_id))
    return {snapshot_id: label for snapshot_id, label in rows if label}


def expiries(db: Transaction, sandbox_id: str) -> dict[str, float]:
    rows = db.execute(select(SnapshotRow.id, SnapshotRow.expires_after).filter_by(sandbox_id=sandbox_id))
    return {snapshot_id: seconds for snapshot_id, seconds in rows if seconds}


def past_expiry(db: Transaction) -> list[SnapshotRow]:
    return list(db.scalars(select(SnapshotRow).where(SnapshotRow.expires_at <= now())))


def set_expiry(db: Transaction, sandbox: SandboxRow, snapshot_id: str, seconds: float) -> SandboxRow:
    get(db, snapshot_id).start_expiry(seconds)
    return sandboxes.update_row(db, sandbox, published=False)


def relabel(db: Transaction, sandbox: SandboxRow, snapshot_id: str, label: str | None) -> SandboxRow:
    """Set or remove a snapshot's label, which also cancels its expiry."""
    change = (
        update(SnapshotRow).filter_by(id=snapshot_id).values(label=label, expires_after=None, expires_at=None)
    )
    if not db.scalar(change.returning(SnapshotRow.id)):
        get(db, snapshot_id)  # raises NotFoundError
    return sandboxes.update_row(db, sandbox, published=False)


def drop(db: Transaction, sandbox: SandboxRow, snapshot_id: str) -> SandboxRow:
    sandbox = relabel(db, sandbox, snapshot_id, None)
    drop_expired(db, [snapshot_id])
    return sandbox


def drop_expired(db: Transaction, snapshot_ids: Iterable[str]) -> set[str]:
    """Delete the snapshots that have no label, and return their ids. Children move to their grandparent."""
    dropped = set()
    for snapshot_id in snapshot_ids:
        unlabelled = delete(SnapshotRow).where(SnapshotRow.id == snapshot_id, SnapshotRow.label.is_(None))
        for parent in db.connection().scalars(unlabelled.returning(SnapshotRow.parent)).all():
            children = update(SnapshotRow).where(SnapshotRow.parent == snapshot_id)
            db.connection().execute(children.values(parent=parent))
            dropped.add(snapshot_id)
    return dropped


def drop_unlabelled(db: Transaction, sandbox_id: str) -> set[str]:
    return drop_expired(db, [row.id for row in of_sandbox(db, sandbox_id)])
