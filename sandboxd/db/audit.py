"""Queries on the audit trail."""

import secrets
from datetime import datetime
from typing import Any

from sqlalchemy import delete, insert, select

from .database import Transaction
from .paging import page
from .tables import AuditEntryRow


def add(db: Transaction, entries: list[dict[str, Any]], limit: int, oldest: datetime) -> None:
    """Insert entries, and delete those before `oldest`.

    The newest `limit` entries of each token stay, with routine and other entries counted separately.
    So a flood of calls pushes out neither another token's entries nor the record of a change.
    """
    connection = db.connection()  # this runs every second, and needs none of the ORM's work
    connection.execute(insert(AuditEntryRow), [entry | {"id": secrets.token_hex(8)} for entry in entries])
    for token_id, routine in sorted({(entry["token_id"], entry["routine"]) for entry in entries}):
        same_group = (AuditEntryRow.token_id == token_id, AuditEntryRow.routine == routine)
        newest_first = select(AuditEntryRow.at).where(*same_group).order_by(AuditEntryRow.at.desc())
        if too_old := connection.scalar(newest_first.offset(limit).limit(1)):
            connection.execute(delete(AuditEntryRow).where(*same_group, AuditEntryRow.at <= too_old))
    connection.execute(delete(AuditEntryRow).where(AuditEntryRow.at < oldest))


def search(
    db: Transaction, /, since: datetime, cursor: str | None, limit: int, **equal: str | None
) -> tuple[list[AuditEntryRow], str | None]:
    rows = select(AuditEntryRow).where(AuditEntryRow.at >= since)
    rows = rows.filter_by(**{column: value for column, value in equal.items() if value})
    return page(db, rows, AuditEntryRow.at, cursor, limit)
