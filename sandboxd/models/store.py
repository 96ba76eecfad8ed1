"""Models for operations on the whole snapshot store: garbage collection, verification, usage and recovery."""

from typing import Literal

from .base import Reply, Request


class Progress(Reply):
    """The progress of a long operation: `done` of `total` items in the current `step`."""

    type: Literal["progress"] = "progress"
    step: str
    done: int
    total: int


class _Result(Reply):
    type: Literal["result"] = "result"


class CollectionRequest(Request):
    """Runs garbage collection, which deletes expired snapshots and the data that no snapshot needs."""

    dry_run: bool = False
    """If true, only report what would be deleted."""


class CollectionReport(_Result):
    """What garbage collection did, or would do. A pack is an object in the store that holds file data."""

    dry_run: bool
    expired_snapshots: list[str]
    """The ids of the snapshots that expired under their sandbox's `retention`."""
    deleted_packs: int
    repacked_packs: int
    """How many packs were rewritten, to drop their garbage or to merge small ones."""
    freed_bytes: int


class DamagedSnapshot(Reply):
    """A snapshot that needs a missing or damaged object, and the name of its sandbox."""

    id: str
    sandbox: str


class Damage(Reply):
    """An object in the store that is missing or damaged, and what depends on it."""

    object: str
    """The object's key in the store."""
    fault: str
    """`missing` or `damaged`."""
    snapshots: list[DamagedSnapshot]
    images: list[str] = []
    """The ids of the images whose stored files need the object. Each is stored again at its next use."""
    templates: list[str] = []
    """The names of the templates that need the object. Replace or delete them."""


class VerificationReport(_Result):
    """The result of checking every object in the store."""

    ok: bool
    """Whether no damage was found."""
    snapshots: int
    packs: int
    read_bytes: int
    damage: list[Damage]


class SandboxUsage(Reply):
    """How much of the store one sandbox uses."""

    name: str
    deleted: bool
    """Whether the sandbox was deleted, so that only its labelled snapshots are left."""
    snapshots: int
    size_bytes: int
    """The total size of the files in its latest snapshot."""
    delete_frees_bytes: int
    """How much space deleting the sandbox would free."""
    purge_frees_bytes: int
    """How much space deleting the sandbox together with its labelled snapshots would free."""


class UsageReport(_Result):
    """How much space the store takes, in total and for each sandbox."""

    snapshots: int
    size_bytes: int
    """The space that full copies of all snapshots would take."""
    stored_bytes: int
    """The space that they really take, after deduplication and compression."""
    shared_bytes: int
    """The size of the stored data that images, templates, or more than one sandbox, need."""
    complete: bool
    """False if some directories in snapshots cannot be read, so that their content is not counted."""
    sandboxes: list[SandboxUsage]


class RecoveryReport(_Result):
    """The result of rebuilding the database from the store."""

    sandboxes: list[str]
    """The names of the recovered sandboxes."""
    snapshots: int
    templates: list[str] = []
    supply_again: list[str]
    """What the store does not hold and must be supplied again, such as the values of secrets."""
    warnings: list[str]
    notes: list[str]
