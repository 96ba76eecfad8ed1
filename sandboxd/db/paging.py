"""Paging through rows, newest first, with a cursor that stays valid while rows are added and deleted."""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

from sqlalchemy import Select, or_
from sqlalchemy.orm import InstrumentedAttribute

from ..errors import InvalidRequestError
from .database import Transaction
from .tables import AuditEntryRow, ConnectionRow, SandboxRow, SessionRow, SnapshotRow, TokenRow

R = TypeVar("R", AuditEntryRow, ConnectionRow, SandboxRow, SessionRow, SnapshotRow, TokenRow)

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)


def page(
    db: Transaction, rows: Select[R], time: InstrumentedAttribute[datetime], cursor: str | None, limit: int
) -> tuple[list[R], str | None]:
    key = time.class_.id
    if cursor:
        try:
            micros, last = cursor.split("-")
            moment = EPOCH + int(micros) * MICROSECOND
        except (ValueError, OverflowError) as error:
            raise invalid_cursor() from error
        rows = rows.where(time <= moment, or_(time < moment, key < last))
    found = list(db.scalars(rows.order_by(time.desc(), key.desc()).limit(limit + 1)))
    if len(found) <= limit:
        return found, None
    end = found[limit - 1]
    return found[:limit], f"{(getattr(end, time.key) - EPOCH) // MICROSECOND}-{end.id}"


def invalid_cursor() -> InvalidRequestError:
    return InvalidRequestError("invalid_cursor", "`cursor` must be a `next_cursor` of this list.")
