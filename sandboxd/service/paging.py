"""Paging through lists that do not come from the database."""

import base64
from collections.abc import Callable, Iterable
from itertools import islice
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


def first_page(items: Iterable[T], key: Callable[[T], str], limit: int) -> Page[T]:
    """Take one page from the start of `items`. Its cursor is the key of its last item."""
    found = list(islice(items, limit + 1))
    return Page(items=found[:limit], next_cursor=key(found[limit - 1]) if found[limit:] else None)
