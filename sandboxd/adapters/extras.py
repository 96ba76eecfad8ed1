"""Tells the user which optional dependency an adapter is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap a framework's imports, so that an ImportError names the extra to install.

    A framework that is too old fails to import too, and installing the extra also fixes that.
    """
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs sandboxd's `{extra}` extra ({error}). "
            f"In sandboxd's checkout, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
