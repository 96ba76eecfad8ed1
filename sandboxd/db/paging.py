"""Paging through rows, with a cursor that stays valid while rows are added and deleted."""

from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import Select, SQLColumnExpression, String, or_

from ..errors import InvalidRequestError
from .database import Transaction
from .tables import Base

R = TypeVar("R", bound=Base)

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)


def page(
    db: Transaction,
    rows: Select[R],
    order: SQLColumnExpression[Any],
    cursor: str | None,
    limit: int,
    *,
    ascending: bool = False,
) -> tuple[list[R], str | None]:
    """Return a page of rows in the order of a time or a text, and the cursor of the next page."""
    key, is_text = rows.selected_columns.id, isinstance(order.label(None).type, String)
    if cursor:
        try:
            text, last = cursor.rsplit("-", 1)
            value = text if is_text else EPOCH + int(text) * MICROSECOND
        except (ValueError, OverflowError) as error:
            raise invalid_cursor() from error
        if ascending:
            rows = rows.where(order >= value, or_(order > value, key > last))
        else:
            rows = rows.where(order <= value, or_(order < value, key < last))
    ordered = rows.add_columns(order, key).order_by(
        *((order, key) if ascending else (order.desc(), key.desc()))
    )
    found = db.execute(ordered.limit(limit + 1)).all()
    if len(found) <= limit:
        return [row for row, *_ in found], None
    _, end, last = found[limit - 1]
    return [row for row, *_ in found[:limit]], f"{end if is_text else (end - EPOCH) // MICROSECOND}-{last}"


def invalid_cursor() -> InvalidRequestError:
    return InvalidRequestError("invalid_cursor", "`cursor` must be a `next_cursor` of this list.")
