"""Paging through lists that do not come from the database."""

import base64
from collections.abc import Callable
from typing import TypeVar

from ..db.paging import invalid_cursor
from ..models import Page

T = TypeVar("T")
Cursor = str | None


def to_cursor(path: str) -> str:
    return base64.urlsafe_b64encode(path.encode(errors="surrogateescape")).decode()


def from_cursor(cursor: Cursor) -> str:
    try:
        return base64.b64decode(cursor or "", b"-_", validate=True).decode(errors="surrogateescape")
    except ValueError as error:
        raise invalid_cursor() from error


def page_after(items: list[T], key: Callable[[T], str], cursor: Cursor, limit: int) -> Page[T]:
    keys = [key(item) for item in items]
    if cursor and cursor not in keys:
        raise invalid_cursor()
    start = keys.index(cursor) + 1 if cursor else 0
    more = start + limit < len(items)
    return Page(items=items[start : start + limit], next_cursor=keys[start + limit - 1] if more else None)
