"""The stores in which snapshots live: a local folder, or an S3 bucket."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...errors import InvalidRequestError
from .base import Store
from .folder import FolderStore

__all__ = ["Store", "open_store"]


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
