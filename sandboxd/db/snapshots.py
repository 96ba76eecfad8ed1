"""Queries on snapshots."""

from collections.abc import Iterable

from sqlalchemy import Select, delete, select, update

from ..errors import NotFoundError
from . import sandboxes
from .database import Transaction
from .paging import page
from .sandboxes import EVERY_NAME, LIVE, NamePatterns
from .tables import SandboxRow, SnapshotRow


def _within(reach: NamePatterns) -> Select[SnapshotRow]:
    """What a deleted sandbox left belongs to no name, so whoever gets that name next inherits nothing."""
    if "*" in reach:
        return select(SnapshotRow)
    owner = select(SandboxRow.id).where(SandboxRow.id == SnapshotRow.sandbox_id, LIVE, sandboxes.named(reach))
    return select(SnapshotRow).where(owner.exists())


def find(db: Transaction, snapshot_id: str, reach: NamePatterns = EVERY_NAME) -> SnapshotRow | None:
    return db.scalar(_within(reach).where(SnapshotRow.id == snapshot_id))


def reached(db: Transaction, snapshot_ids: set[str], reach: NamePatterns) -> set[str]:
    return set(
        db.scalars(_within(reach).with_only_columns(SnapshotRow.id).where(SnapshotRow.id.in_(snapshot_ids)))
    )


def get(db: Transaction, snapshot_id: str, reach: NamePatterns = EVERY_NAME) -> SnapshotRow:
    if row := find(db, snapshot_id, reach):
        return row
    raise NotFoundError("snapshot_not_found", f"There is no snapshot with the id {snapshot_id!r}.")


def owner(db: Transaction, snapshot_id: str) -> SandboxRow:
    return db.get_one(SandboxRow, get(db, snapshot_id).sandbox_id)


def everything(db: Transaction) -> list[SnapshotRow]:
    return list(db.scalars(select(SnapshotRow).order_by(SnapshotRow.created_at)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(SnapshotRow.id)))


def trees(db: Transaction, but_for: set[str]) -> set[tuple[str, str]]:
    """Each snapshot's tree, with that of its image."""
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
    parent: str | None = None,
    reach: NamePatterns = EVERY_NAME,
) -> tuple[list[SnapshotRow], str | None]:
    """Without `live_only`, `name` also finds what deleted sandboxes of that name left."""
    rows = _within(reach)
    if name:
        owner = (
            SnapshotRow.sandbox_id == sandboxes.get(db, name).id if live_only else SnapshotRow.sandbox == name
        )
        rows = rows.where(owner)
    if label:
        rows = rows.where(SnapshotRow.label == label)
    if parent:
        rows = rows.where(SnapshotRow.parent == parent)
    return page(db, rows, SnapshotRow.created_at, cursor, limit)


def lineage(db: Transaction, snapshot_id: str, reach: NamePatterns) -> list[SnapshotRow]:
    """The snapshot, its parent and so on, across forks, up to the first that is out of reach."""
    line = [get(db, snapshot_id, reach)]
    loaded: dict[str, SnapshotRow] = {}
    while parent_id := line[-1].parent:
        if not (parent := loaded.get(parent_id) or find(db, parent_id, reach)):
            break
        if parent_id not in loaded:
            loaded = {row.id: row for row in of_sandbox(db, parent.sandbox_id)}
        line.append(parent)
    return line


def labels(db: Transaction, sandbox_id: str) -> dict[str, str]:
    rows = db.execute(select(SnapshotRow.id, SnapshotRow.label).where(SnapshotRow.sandbox_id == sandbox_id))
    return {snapshot_id: label for snapshot_id, label in rows if label}


def relabel(db: Transaction, owner: SandboxRow, snapshot_id: str, label: str | None) -> SandboxRow:
    if not db.scalar(
        update(SnapshotRow).where(SnapshotRow.id == snapshot_id).values(label=label).returning(SnapshotRow.id)
    ):
        get(db, snapshot_id)
    return sandboxes.advance(db, owner, published=False)


def drop(db: Transaction, owner: SandboxRow, snapshot_id: str) -> SandboxRow:
    owner = relabel(db, owner, snapshot_id, None)
    drop_expired(db, [snapshot_id])
    return owner


def drop_expired(db: Transaction, snapshot_ids: Iterable[str]) -> set[str]:
    """All but those that have a label by now. Their children go to the nearest ancestor that is left."""
    dropped = set()
    for snapshot_id in snapshot_ids:
        unlabelled = delete(SnapshotRow).where(SnapshotRow.id == snapshot_id, SnapshotRow.label.is_(None))
        for parent in db.connection().scalars(unlabelled.returning(SnapshotRow.parent)).all():
            db.connection().execute(
                update(SnapshotRow).where(SnapshotRow.parent == snapshot_id).values(parent=parent)
            )
            dropped.add(snapshot_id)
    return dropped


def drop_unlabelled(db: Transaction, sandbox_id: str) -> set[str]:
    return drop_expired(db, [row.id for row in of_sandbox(db, sandbox_id)])
