"""Work on the store as a whole."""

from typing import Literal

from .base import Reply, Request


class Progress(Reply):
    type: Literal["progress"] = "progress"
    step: str
    done: int
    total: int


class _Result(Reply):
    type: Literal["result"] = "result"


class CollectionRequest(Request):
    dry_run: bool = False


class CollectionReport(_Result):
    dry_run: bool
    expired_snapshots: list[str]
    deleted_packs: int
    repacked_packs: int
    freed_bytes: int


class DamagedSnapshot(Reply):
    id: str
    sandbox: str


class Damage(Reply):
    object: str
    """Its key in the store."""
    fault: str
    """`missing` or `damaged`."""
    snapshots: list[DamagedSnapshot]
    images: list[str] = []
    """The ids of images whose stored files need it. Each is read again when it is next used."""


class VerificationReport(_Result):
    ok: bool
    snapshots: int
    packs: int
    read_bytes: int
    damage: list[Damage]


class SandboxUsage(Reply):
    name: str
    deleted: bool
    """Then only its labelled snapshots are left."""
    snapshots: int
    size_bytes: int
    """Of the files in its head."""
    delete_frees_bytes: int
    purge_frees_bytes: int
    """With its labelled snapshots too."""


class UsageReport(_Result):
    snapshots: int
    size_bytes: int
    """What full copies of all snapshots would take."""
    stored_bytes: int
    shared_bytes: int
    """What images, or more than one sandbox, need."""
    complete: bool
    """False if a snapshot has directories that cannot be read, whose content is then not counted."""
    sandboxes: list[SandboxUsage]


class RecoveryReport(_Result):
    sandboxes: list[str]
    snapshots: int
    supply_again: list[str]
    warnings: list[str]
    notes: list[str]
