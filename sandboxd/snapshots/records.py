"""The store's small JSON objects. The database can be rebuilt from these records and the packs."""

import hashlib
import re
from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel

from ..db.tables import SnapshotRow, TemplateRow
from ..models import SnapshotStats
from ..runtimes import Image

FORMAT = 1
CHECKSUM = re.compile(rb',"checksum":"([0-9a-f]{64})"}\s*\Z')


class Stored(BaseModel):
    """A JSON object in the store, with a format version and a checksum."""

    format: int = FORMAT

    def encode(self) -> bytes:
        """Serialize to JSON, with a last field that is the SHA-256 of all bytes before it."""
        body = self.model_dump_json().encode().removesuffix(b"}")
        return b'%b,"checksum":"%b"}' % (body, hashlib.sha256(body).hexdigest().encode())


def checksum_matches(data: bytes) -> bool | None:
    """Return whether an encoded object matches its checksum, or None if it has no checksum."""
    match = CHECKSUM.search(data)
    return hashlib.sha256(data[: match.start()]).hexdigest().encode() == match[1] if match else None


class InstallationRecord(Stored):
    """Says which installation and which database the store belongs to."""

    id: str
    database: str = ""
    """The database's id. Recovery changes it, but leaves `id` as it is, because containers carry that."""
    earlier: list[str] = []
    """The ids of the databases that recovery has replaced, oldest first."""

    def same_owner(self, other: "InstallationRecord | None") -> bool:
        return other is not None and (self.id, self.database) == (other.id, other.database)


class CollectionsRecord(Stored):
    """Counts the garbage collections that deleted something.

    A collection changes no sandbox's record, so only this count reveals that a database predates one.
    """

    count: int = 0
    database: str = ""
    """The id of the database that ran the last collection."""


class DefaultsRecord(Stored):
    """The operator's default settings for new sandboxes."""

    settings: dict[str, Any] = {}


class StoreRecord(Stored):
    """A kind of object of which the store has many, each under the key `folder/id`."""

    folder: ClassVar[str]
    id_pattern: ClassVar[str] = "[0-9a-f]{16}"

    id: str

    @classmethod
    def key(cls, record_id: str) -> str:
        return f"{cls.folder}/{record_id}"

    def trees(self) -> list[str]:
        """Return the trees that saving this record must protect from a running garbage collection."""
        return []


class Manifest(StoreRecord):
    """Describes one snapshot. It never changes once it is written."""

    folder = "snapshots"

    tree: str
    base: str
    """The tree of the image that the sandbox began from. A snapshot with no parent is compared with it."""
    sandbox_id: str
    sandbox: str
    parent: str | None
    source: str | None
    reason: str
    note: str | None = None
    keep_until: datetime | None = None
    created_at: datetime
    image: Image
    size_bytes: int
    stored_bytes: int
    stats: SnapshotStats | None = None

    def trees(self) -> list[str]:
        return [self.tree, self.base]

    def row(self, label: str | None) -> SnapshotRow:
        """Build the snapshot's database row."""
        return SnapshotRow(**self.model_dump(exclude={"format"}), label=label)


class SandboxRecord(StoreRecord):
    """A sandbox's name, head and settings, rewritten at each change. With `deleted`, it is a tombstone."""

    folder = "sandboxes"

    name: str
    generation: int
    database: str
    """The id of the database that wrote it. Generations from different databases cannot be compared."""
    created_at: datetime
    deleted: bool
    head: str | None
    settings: dict[str, Any]
    image: Image
    ports: dict[str, dict[str, Any]] = {}
    peer_ids: dict[str, str] = {}
    set_up: bool = True
    template: dict[str, Any] | None = None
    created_by: str | None = None
    deadline: dict[str, Any] | None = None
    snapshot_labels: dict[str, str]
    snapshot_expiries: dict[str, float] = {}
    """The `expires_after` of those labelled snapshots that have one."""


class TemplateRecord(StoreRecord):
    """A template. It never changes. After a crash there may be two of one name, and the newer one counts."""

    folder = "templates"

    name: str
    created_at: datetime
    tree: str
    base: str
    image: Image
    settings: dict[str, Any]
    size_bytes: int
    added_bytes: int
    """The size of the files that differ from the image's."""

    def trees(self) -> list[str]:
        return [self.tree, self.base]

    def row(self) -> TemplateRow:
        return TemplateRow(**self.model_dump(exclude={"format"}))


class ImageRecord(StoreRecord):
    """The files of an image, as read from an untouched container."""

    folder = "images"
    id_pattern = "[0-9a-f]{64}-[0-9a-f]{16}"

    image_id: str
    created_at: datetime
    tree: str
    size_bytes: int
    listing: str
    """The id of the blob that holds the guest's stat cache for those files."""
