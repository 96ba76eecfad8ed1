"""Snapshots, and what is in them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from .base import Name, Open, Path, Reply, Request, Seconds, Text

SnapshotLabel = Annotated[Text, Field(min_length=1, max_length=256)]
EntryType = Literal["file", "directory", "symlink", "fifo"]
ChangeKind = Literal["added", "modified", "deleted"]


class SnapshotInfo(Reply):
    id: str
    sandbox: str
    sandbox_id: str
    parent: str | None
    """The nearest ancestor that is left."""
    source: str | None
    """The snapshot that it copies, for a rollback, a fork or a template."""
    label: str | None
    keep_until: datetime | None
    reason: str
    created_at: datetime
    image: str
    architecture: str
    size_bytes: int
    """Of all its files."""
    stored_bytes: int
    """What it added to the store."""


class SnapshotRequest(Request):
    label: SnapshotLabel | None = None
    keep_for: Seconds | None = None
    """Retention leaves it alone for this long. Unlike a label, this does not outlive the sandbox."""


class SnapshotChanges(Request):
    label: SnapshotLabel | None
    """Null removes it."""


class RollbackRequest(Request):
    snapshot: Name


class RestoreRequest(Request):
    snapshot: Name
    path: Path


class TreeEntry(Reply):
    name: str
    path: str
    type: Open[EntryType]
    size: int
    """For a directory, that of all files below it."""
    mode: str
    """In octal."""
    uid: int
    gid: int
    modified_at: datetime
    target: str | None


class RestoreResult(Reply):
    entry: TreeEntry
    snapshot: str
    replaced_snapshot: str
    """Holds the files as they were just before."""


class Change(Reply):
    path: str
    change: Open[ChangeKind]
    type: Open[EntryType]
    patch: str | None = None
    """If asked for, and it is a text file of at most 1 MiB: a unified diff."""


class PathVersion(Reply):
    snapshot: str
    """The first that has this version, or lacks the path."""
    created_at: datetime
    change: Open[ChangeKind | Literal["damaged"]]
    """`damaged` if the way to the path cannot be read in that snapshot."""
    entry: TreeEntry | None
