"""Saying who is calling."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..models import check_name

current: ContextVar[str | None] = ContextVar("sandboxd_caller", default=None)


@contextmanager
def calling_as(caller: str) -> Iterator[None]:
    """Calls made within, on any client and in tasks started from here, become the sandbox's `caller`."""
    token = current.set(check_name(caller, "caller's name"))
    try:
        yield
    finally:
        current.reset(token)
