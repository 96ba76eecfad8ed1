"""Models for snapshots and the files in them."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .base import YEAR, Open, Path, Reply, Request, Seconds, Text
from .sandboxes import SnapshotReference

SnapshotLabel = Annotated[Text, Field(min_length=1, max_length=256)]
EntryType = Literal["file", "directory", "symlink", "fifo"]
ChangeKind = Literal["added", "modified", "deleted"]
RequestedReason = Literal["manual", "turn", "turn_end"]
DiffOrder = Literal["path", "relevance"]


class SnapshotStats(Reply):
    """What it cost to take a snapshot. All is zero for a snapshot that needed no container."""

    entries_visited: int = 0
    """How many files and directories were looked at, to find the changes."""
    bytes_read: int = 0
    """How much of the changed files was read in the sandbox."""
    bytes_sent: int = 0
    """How much went from the sandbox to the daemon."""
    seconds: float = 0
    """How long it took until the files were in the store."""
    frozen_seconds: float = 0
    """How long the sandbox's processes were stopped for it."""


class SnapshotInfo(Reply):
    """A snapshot: an unchangeable copy of all of a sandbox's files at one moment."""

    id: str
    sandbox: str
    """The name of the sandbox that the snapshot belongs to."""
    sandbox_id: str
    parent: str | None
    """The id of the nearest earlier snapshot in its lineage that still exists."""
    source: str | None
    """The id of the snapshot that this one copies, if a rollback, a fork or `from_snapshot` made it."""
    label: str | None
    """A labelled snapshot outlives its sandbox, and does not expire unless it has `expires_at`."""
    expires_at: datetime | None = None
    """When a labelled snapshot is deleted, unless a sandbox is made from it before then."""
    keep_until: datetime | None
    """The snapshot does not expire before this time."""
    reason: str
    """Why the snapshot was taken, such as `auto`, `manual` or `stopped`."""
    note: str | None = None
    """Free text from whoever took the snapshot. For an agent's turn, the start of its prompt."""
    created_at: datetime
    image: str
    architecture: str
    size_bytes: int
    """The total size of its files."""
    stored_bytes: int
    """How much it added to the store, after deduplication and compression."""
    stats: SnapshotStats | None = None
    """What it cost to take. Null for a snapshot from version 0.1."""


class SnapshotRequest(Request):
    """Takes a snapshot of a sandbox."""

    label: SnapshotLabel | None = None
    """A labelled snapshot outlives its sandbox, and does not expire unless it has `expires_after`."""
    expires_after: Annotated[float, Field(gt=0, le=100 * YEAR)] | None = None
    """Seconds after which a labelled snapshot is deleted. They begin again when a sandbox is made from it."""
    keep_for: Seconds | None = None
    """Seconds for which the snapshot does not expire. Unlike a label, this ends with the sandbox."""
    note: Annotated[Text, Field(max_length=2000)] | None = None
    """Free text that says why the snapshot was taken. The timeline shows it."""
    reason: RequestedReason = "manual"
    """An agent gives `turn` before a turn and `turn_end` after it, with the same `note`, for the timeline."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.expires_after and not self.label:
            raise ValueError("`expires_after` is for a snapshot with a `label`. Without one, give `keep_for`")
        return self


class SnapshotChanges(Request):
    """Changes a snapshot's label."""

    label: SnapshotLabel | None
    """The new label, or null to remove the label. Either cancels `expires_at`."""


class RollbackRequest(Request):
    """Stops a sandbox, and returns all its files to those of a snapshot."""

    snapshot: SnapshotReference
    """The snapshot to roll back to: an id, a label of this sandbox, a sandbox's name, or NAME:LABEL."""


class RestoreRequest(Request):
    """Copies one file or directory from a snapshot back into a sandbox."""

    snapshot: SnapshotReference | None = None
    """The snapshot to copy from: an id, a label of this sandbox, a sandbox's name, or NAME:LABEL.

    By default, the newest snapshot whose version of the path differs from the present one.
    """
    path: Path
    exact: bool = False
    """If true, also delete what the snapshot lacks: newer files in the directory, or the path itself."""
    dry_run: bool = False
    """If true, only report what would change. This takes a snapshot, but does not wake the sandbox."""


class TreeEntry(Reply):
    """A file, directory or other entry in a snapshot."""

    name: str
    path: str
    type: Open[EntryType]
    size: int
    """The size in bytes. For a directory, the total size of all files below it."""
    mode: str
    """The permission bits, in octal."""
    uid: int
    gid: int
    modified_at: datetime
    target: str | None
    """For a symbolic link, the path that it points to."""


class Change(Reply):
    """A path that differs between two snapshots."""

    path: str
    change: Open[ChangeKind]
    type: Open[EntryType]
    patch: str | None = None
    """A unified diff, if patches were requested and the path is a text file of at most 1 MiB."""


class SummaryItem(Change):
    """One line of a summary: a changed path, or a folder that stands for all the changes in it."""

    folded: Open[Literal["generated", "large"]] | None = None
    """Why a folder's changes are not listed: it holds dependencies or caches, or it has over 100 changes."""
    files: int | None = None
    """For a `large` folder, how many files in it changed."""
    size_change: int = 0
    """By how many bytes the file or folder grew. Negative if it shrank."""


class DiffSummary(Reply):
    """What changed between two snapshots, with a person's own files first and generated folders last."""

    snapshot: str
    against: str | None
    """The id of the snapshot that it is compared with. Null means the sandbox's image."""
    added: int = 0
    """How many files were added. The three totals leave out directories, and `generated` folders."""
    modified: int = 0
    deleted: int = 0
    items: list[SummaryItem] = []
    more: int = 0
    """How many further items were left out, because of `limit`."""


class RestoreResult(Reply):
    """The result of restoring a path from a snapshot."""

    entry: TreeEntry
    """The path's entry in the snapshot. If `exact` deleted the path, the entry that was deleted."""
    snapshot: str
    """The id of the snapshot that the path was copied from."""
    replaced_snapshot: str
    """The id of a snapshot from just before the restore. To undo, restore the path from it with `exact`."""
    changes: DiffSummary | None = None
    """What the restore changed. It has no items if the path already was as in the snapshot."""
    damaged: list[str] = []
    """The ids of damaged snapshots that were skipped in the search for the last different version."""


class PathVersion(Reply):
    """One version in the history of a path."""

    snapshot: str
    """The id of the first snapshot that has this version, or in which the path is deleted."""
    created_at: datetime
    change: Open[ChangeKind | Literal["damaged"]]
    """How the path changed. `damaged` means that damage prevents looking it up in that snapshot."""
    entry: TreeEntry | None
    """The path's entry in that snapshot. Null if it is deleted or damaged."""
