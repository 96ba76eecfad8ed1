"""The stores in which snapshots live: a local folder, or an S3 bucket."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from ...errors import InvalidRequestError
from .folder import FolderStore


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


def open_store(url: str | None, data_dir: Path) -> Store:
    """Return the store that `url` names, or the one in the data folder. This does not contact it."""
    if not url:
        return FolderStore(data_dir / "store")
    if "://" not in url:
        return FolderStore(Path(url).expanduser().absolute())
    if url.startswith("file://"):
        return FolderStore(Path(unquote(urlsplit(url).path)))
    if url.startswith("s3://"):
        from .s3 import S3Store  # imported late, because boto3 takes tens of megabytes

        return S3Store(url)
    raise InvalidRequestError("invalid_config", "SANDBOXD_STORE_URL must be a folder, or s3://bucket/prefix.")
