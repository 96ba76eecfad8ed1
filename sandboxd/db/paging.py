"""Paging through rows by time, with a cursor that stays valid while rows are added and deleted."""

from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import Select, SQLColumnExpression, or_

from ..errors import InvalidRequestError
from .database import Transaction
from .tables import Base

R = TypeVar("R", bound=Base)

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)


def page(
    db: Transaction,
    rows: Select[R],
    time: SQLColumnExpression[Any],
    cursor: str | None,
    limit: int,
    *,
    oldest_first: bool = False,
) -> tuple[list[R], str | None]:
    key = rows.selected_columns.id
    if cursor:
        try:
            micros, last = cursor.split("-")
            moment = EPOCH + int(micros) * MICROSECOND
        except (ValueError, OverflowError) as error:
            raise invalid_cursor() from error
        if oldest_first:
            rows = rows.where(time >= moment, or_(time > moment, key > last))
        else:
            rows = rows.where(time <= moment, or_(time < moment, key < last))
    ordered = rows.add_columns(time, key).order_by(
        *((time, key) if oldest_first else (time.desc(), key.desc()))
    )
    found = db.execute(ordered.limit(limit + 1)).all()
    if len(found) <= limit:
        return [row for row, *_ in found], None
    _, moment, last = found[limit - 1]
    return [row for row, *_ in found[:limit]], f"{(moment - EPOCH) // MICROSECOND}-{last}"


def invalid_cursor() -> InvalidRequestError:
    return InvalidRequestError("invalid_cursor", "`cursor` must be a `next_cursor` of this list.")
