"""Queries on snapshots."""

from sqlalchemy import delete, select

from ..errors import NotFoundError
from .database import Transaction
from .tables import Snapshot


def get(db: Transaction, snapshot_id: str) -> Snapshot:
    if row := db.get(Snapshot, snapshot_id):
        return row
    raise NotFoundError("snapshot_not_found", f"There is no snapshot with the id {snapshot_id!r}.")


def labels(db: Transaction, sandbox_id: str) -> dict[str, str]:
    rows = db.execute(select(Snapshot.id, Snapshot.label).where(Snapshot.sandbox_id == sandbox_id))
    return {snapshot_id: label for snapshot_id, label in rows if label}


def drop_unlabelled(db: Transaction, sandbox_id: str) -> list[str]:
    rows = delete(Snapshot).where(Snapshot.sandbox_id == sandbox_id, Snapshot.label.is_(None))
    return list(db.scalars(rows.returning(Snapshot.id)))
