"""Queries on the log of where sandboxes connected."""

import secrets
from typing import Any

from sqlalchemy import delete, insert, select

from . import sandboxes
from .database import Transaction
from .paging import page
from .tables import ConnectionRow

LIMIT = 1000  # entries for each sandbox


def add(db: Transaction, batch: dict[str, list[dict[str, Any]]]) -> None:
    for sandbox_id, entries in batch.items():
        if (row := sandboxes.by_id(db, sandbox_id)) and row.state != "deleted":
            rows = [entry | {"id": secrets.token_hex(8), "sandbox_id": sandbox_id} for entry in entries]
            db.execute(insert(ConnectionRow), rows)
            own = ConnectionRow.sandbox_id == sandbox_id
            newest = select(ConnectionRow.id).where(own).order_by(ConnectionRow.at.desc())
            db.execute(delete(ConnectionRow).where(own, ConnectionRow.id.not_in(newest.limit(LIMIT))))


def search(
    db: Transaction, name: str, outcome: str | None, cursor: str | None, limit: int
) -> tuple[list[ConnectionRow], str | None]:
    rows = select(ConnectionRow).where(ConnectionRow.sandbox_id == sandboxes.get(db, name).id)
    if outcome:
        rows = rows.where(ConnectionRow.outcome == outcome)
    return page(db, rows, ConnectionRow.at, cursor, limit)
