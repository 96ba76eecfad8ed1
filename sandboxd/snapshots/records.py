"""The store's small JSON objects, which together with the packs are all that a database is made from."""

from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel

from ..runtimes import Image

FORMAT = 1


class Record(BaseModel):
    folder: ClassVar[str]

    format: int = FORMAT
    id: str


class InstallationRecord(BaseModel):
    format: int = FORMAT
    id: str


class Manifest(Record):
    """A snapshot. Never changed."""

    folder = "snapshots"

    tree: str
    sandbox_id: str
    sandbox: str
    parent: str | None
    reason: str
    created_at: datetime
    image: Image
    size_bytes: int
    stored_bytes: int


class SandboxRecord(Record):
    """Rewritten at each change. With `deleted`, it is a tombstone."""

    folder = "sandboxes"

    name: str
    generation: int
    created_at: datetime
    deleted: bool
    head: str | None
    settings: dict[str, Any]
    image: Image
    ports: dict[int, dict[str, Any]] = {}
    snapshot_labels: dict[str, str]


class ImageRecord(Record):
    """The tree of an untouched container, with the listing that a guest made of it."""

    folder = "images"

    image_id: str
    tree: str
    size_bytes: int
    listing: str
