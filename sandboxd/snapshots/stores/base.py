from collections.abc import Iterator
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """Named objects. Methods block, and raise UnavailableError rather than guess: None means absent."""

    url: str
    folder: Path | None  # where the objects are, if on this machine

    def create(self) -> None:
        """Make the place itself. Only for a new installation: otherwise its absence is a fault."""

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        """The object, or that part of it which lies in the range."""

    def put(self, key: str, data: bytes) -> None:
        """Atomic, and durable on return."""

    def delete(self, key: str) -> None:
        """An absent key is no error."""

    def list(self, folder: str) -> Iterator[tuple[str, int]]:
        """The key and size of every object below `folder`, in any order."""
