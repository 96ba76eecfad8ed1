"""The store's small JSON objects, which together with the packs are all that a database is made from."""

import hashlib
import re
from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel

from ..db.tables import SnapshotRow
from ..runtimes import Image

FORMAT = 1
CHECKSUM = re.compile(rb',"checksum":"([0-9a-f]{64})"}\s*\Z')


class Stored(BaseModel):
    format: int = FORMAT

    def encode(self) -> bytes:
        """The last field is the hash of all bytes before it."""
        body = self.model_dump_json().encode().removesuffix(b"}")
        return b'%b,"checksum":"%b"}' % (body, hashlib.sha256(body).hexdigest().encode())


def checksum_holds(data: bytes) -> bool | None:
    """None if there is none."""
    found = CHECKSUM.search(data)
    return hashlib.sha256(data[: found.start()]).hexdigest().encode() == found[1] if found else None


class InstallationRecord(Stored):
    id: str
    database: str = ""
    """Recovery keeps the id, which containers carry, and changes this."""
    earlier: list[str] = []
    """The databases that recovery has shut out, oldest first."""

    def same_owner(self, other: "InstallationRecord | None") -> bool:
        return other is not None and (self.id, self.database) == (other.id, other.database)


class CollectionsRecord(Stored):
    """Collection changes no sandbox's record, so this is what tells a database from before one."""

    count: int = 0
    database: str = ""
    """The one that collected last."""


class Record(Stored):
    folder: ClassVar[str]
    id_pattern: ClassVar[str] = "[0-9a-f]{16}"

    id: str

    @classmethod
    def key(cls, record_id: str) -> str:
        return f"{cls.folder}/{record_id}"

    def trees(self) -> list[str]:
        return []


class Manifest(Record):
    """A snapshot. Never changed."""

    folder = "snapshots"

    tree: str
    base: str
    """The tree of the image that the sandbox began from: what a snapshot with no parent is compared with."""
    sandbox_id: str
    sandbox: str
    parent: str | None
    source: str | None
    reason: str
    keep_until: datetime | None = None
    created_at: datetime
    image: Image
    size_bytes: int
    stored_bytes: int

    def trees(self) -> list[str]:
        return [self.tree, self.base]

    def row(self, label: str | None) -> SnapshotRow:
        return SnapshotRow(**self.model_dump(exclude={"format"}), label=label)


class SandboxRecord(Record):
    """Rewritten at each change. With `deleted`, it is a tombstone."""

    folder = "sandboxes"

    name: str
    generation: int
    database: str
    """The one that wrote it. Generations of different databases cannot be compared."""
    created_at: datetime
    deleted: bool
    head: str | None
    settings: dict[str, Any]
    image: Image
    ports: dict[str, dict[str, Any]] = {}
    set_up: bool = True
    snapshot_labels: dict[str, str]


class ImageRecord(Record):
    """The tree of an untouched container, with the listing that a guest made of it."""

    folder = "images"
    id_pattern = "[0-9a-f]{64}-[0-9a-f]{16}"

    image_id: str
    created_at: datetime
    tree: str
    size_bytes: int
    listing: str
