"""Queries on the audit trail."""

import secrets
from datetime import datetime
from typing import Any

from sqlalchemy import delete, insert, select

from .database import Transaction
from .paging import page
from .tables import AuditEntryRow


def add(db: Transaction, entries: list[dict[str, Any]], most: int, oldest: datetime) -> None:
    """Each token keeps its newest, so no flood pushes out another's, and no routine a change."""
    plain = db.connection()  # this runs every second, and needs none of the ORM's work
    plain.execute(insert(AuditEntryRow), [entry | {"id": secrets.token_hex(8)} for entry in entries])
    for token_id, routine in sorted({(entry["token_id"], entry["routine"]) for entry in entries}):
        alike = (AuditEntryRow.token_id == token_id, AuditEntryRow.routine == routine)
        newest_first = select(AuditEntryRow.at).where(*alike).order_by(AuditEntryRow.at.desc())
        if too_old := plain.scalar(newest_first.offset(most).limit(1)):
            plain.execute(delete(AuditEntryRow).where(*alike, AuditEntryRow.at <= too_old))
    plain.execute(delete(AuditEntryRow).where(AuditEntryRow.at < oldest))


def search(
    db: Transaction, /, since: datetime, cursor: str | None, limit: int, **equal: str | None
) -> tuple[list[AuditEntryRow], str | None]:
    rows = select(AuditEntryRow).where(AuditEntryRow.at >= since)
    rows = rows.filter_by(**{column: value for column, value in equal.items() if value})
    return page(db, rows, AuditEntryRow.at, cursor, limit)
