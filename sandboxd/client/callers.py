"""The caller's name, which the client sends with each request in the Sandboxd-Caller header."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..names import check_name

current: ContextVar[str | None] = ContextVar("sandboxd_caller", default=None)


@contextmanager
def calling_as(caller: str) -> Iterator[None]:
    """Name the caller of all requests in this block. A sandbox shows its latest caller in `info().caller`.

    This applies to every client, and to tasks started inside the block.
    """
    token = current.set(check_name(caller, "caller's name"))
    try:
        yield
    finally:
        current.reset(token)
