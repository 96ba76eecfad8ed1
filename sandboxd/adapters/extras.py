"""Saying which extra an adapter lacks."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports. One that is too old fails these too, and has the same cure."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs sandboxd's `{extra}` extra ({error}). "
            f"In sandboxd's checkout, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
