"""Queries on the log of where sandboxes connected."""

from typing import Any

from sqlalchemy import delete, insert, select

from . import sandboxes
from .database import Transaction
from .paging import page
from .tables import ConnectionRow

KEPT = 1000  # for each sandbox


def add(db: Transaction, batch: dict[str, list[dict[str, Any]]]) -> None:
    for sandbox_id, entries in batch.items():
        if (row := sandboxes.by_id(db, sandbox_id)) and row.state != "deleted":
            db.execute(insert(ConnectionRow), [entry | {"sandbox_id": sandbox_id} for entry in entries])
            ours = ConnectionRow.sandbox_id == sandbox_id
            newest = select(ConnectionRow.id).where(ours).order_by(ConnectionRow.at.desc()).limit(KEPT)
            db.execute(delete(ConnectionRow).where(ours, ConnectionRow.id.not_in(newest)))


def search(
    db: Transaction, name: str, outcome: str | None, cursor: str | None, limit: int
) -> tuple[list[ConnectionRow], str | None]:
    rows = select(ConnectionRow).where(ConnectionRow.sandbox_id == sandboxes.get(db, name).id)
    return page(
        db, rows.where(ConnectionRow.outcome == outcome) if outcome else rows, ConnectionRow.at, cursor, limit
    )
