from collections.abc import Iterator
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """Holds objects by key. All methods block.

    A method that cannot get a definite answer raises UnavailableError, so None always means absent.
    """

    url: str
    folder: Path | None  # where the objects are, if on this machine

    def create(self) -> None:
        """Create the folder or bucket. Only a new installation may: for any other, its absence is a fault."""

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        """Return the object, or the part of it that lies in the given range. Returns None if it is absent."""

    def put(self, key: str, data: bytes) -> None:
        """Write an object atomically. It is durable when this returns."""

    def delete(self, key: str) -> None:
        """Delete an object. An absent key is not an error."""

    def list(self, folder: str) -> Iterator[tuple[str, int]]:
        """Yield the key and size of every object below `folder`, in any order."""
