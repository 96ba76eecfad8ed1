"""Where snapshots live."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...errors import InvalidRequestError
from .base import Store
from .folder import FolderStore

__all__ = ["Store", "open_store"]


def open_store(url: str | None, data_dir: Path) -> Store:
    if not url:
        return FolderStore(data_dir / "store")
    if "://" not in url:
        return FolderStore(Path(url).expanduser().absolute())
    if url.startswith("file://"):
        return FolderStore(Path(unquote(urlsplit(url).path)))
    if url.startswith("s3://"):
        from .s3 import S3Store  # boto3 takes tens of megabytes

        return S3Store(url)
    raise InvalidRequestError("invalid_config", "SANDBOXD_STORE_URL must be a folder, or s3://bucket/prefix.")
