"""Checks that a database and a store belong together.

With the wrong database, garbage collection would take everything in the store for garbage.
"""

from ..db import index, sandboxes
from ..errors import ConflictError
from .records import ImageRecord, InstallationRecord, SandboxRecord
from .repository import RECLAIM, Repository

RECOVER = "To rebuild the database from the store, run `sandboxd store recover` on an empty one."


def pair(repository: Repository, *, create: bool = True) -> None:
    """Raise `store_mismatch` unless the store belongs to this database, and set `repository.identity`.

    With `create`, a new database takes ownership of an empty store. That happens at the first start.
    """
    row, url = repository.db.run(index.installation), repository.store.url
    ours = InstallationRecord(id=row.id, database=row.database)
    if create and not row.paired:
        repository.store.create()
    found = repository.read_identity()
    if found is None and create and not row.paired and not repository.ids(SandboxRecord):
        repository.write_identity(ours)
        found = ours
    if not ours.same_owner(found):
        if found is None:
            fault = f"The store {url} is empty or has lost its object `installation`"
        elif found.id == ours.id:
            detail = f"The store {url} has been recovered into another database. Use that one."
            advice = f" {RECLAIM}" if ours.database in found.earlier else ""
            raise ConflictError("store_mismatch", detail + advice)
        else:
            fault = f"The store {url} belongs to installation {found.id}"
        raise ConflictError(
            "store_mismatch",
            f"{fault}, but the database {f'belongs to {ours.id}' if row.paired else 'is new'}. "
            f"Check SANDBOXD_STORE_URL and SANDBOXD_DATABASE_URL. {RECOVER}",
        )
    if not row.paired:
        repository.db.run(index.mark_paired)
    repository.identity = ours


def check_not_behind(repository: Repository) -> None:
    """Raise `store_mismatch` if the database is older than the store.

    A database that was restored from a backup has the right ids, but lacks everything saved since. The store
    is read first, because every change reaches the database before it reaches the store.
    """
    collections, records = repository.read_collections(), _records(repository)
    generations = repository.db.run(sandboxes.generations)
    if collections and collections.count > repository.db.run(index.installation).collections:
        raise _behind("has been garbage-collected since")
    for record in records:
        if record.id in generations:
            ahead = record.generation > generations[record.id]
        else:  # read the record again, since the sandbox may have been deleted just now
            again = repository.load(SandboxRecord, record.id) if _holds_anything(record) else None
            ahead = bool(again and _holds_anything(again))
        if ahead:
            raise _behind(f"has a newer record of {record.name!r}")


def reclaim(repository: Repository) -> bool:
    """Undo a recovery: make the store belong to this database again. Returns False if it already does.

    This is refused if a database that a recovery made has changed the store since.
    """
    row, found = repository.db.run(index.installation), repository.read_identity()
    if not found or found.id != row.id or row.database not in found.earlier:
        pair(repository, create=False)
        return False
    at = found.earlier.index(row.database)
    later = {*found.earlier[at + 1 :], found.database}
    changed = [f"changed {record.name!r}" for record in _records(repository) if record.database in later]
    if (collections := repository.read_collections()) and collections.database in later:
        changed.append("collected garbage")
    if changed:
        raise ConflictError(
            "store_mismatch",
            f"The database that the store was recovered into has {changed[0]} since, so use that one. "
            "Use `docker cp` to copy unsaved files out of this database's containers.",
        )
    check_not_behind(repository)
    # An image that only the other database has stored is in packs that this index lacks.
    images = repository.load_all(ImageRecord, repository.ids(ImageRecord))
    unindexed = [
        key for key, image in images if image and not repository.db.run(index.intact, [image.listing])
    ]
    repository.delete(ImageRecord, unindexed)
    identity = InstallationRecord(id=row.id, database=row.database, earlier=found.earlier[:at])
    repository.write_identity(identity)
    return True


def _records(repository: Repository) -> list[SandboxRecord]:
    loaded = repository.load_all(SandboxRecord, repository.ids(SandboxRecord))
    return [record for _, record in loaded if record]


def _holds_anything(record: SandboxRecord) -> bool:
    """Return whether the record is of a live sandbox, or of a deleted one with labelled snapshots."""
    return bool(record.snapshot_labels) or not record.deleted


def _behind(what: str) -> ConflictError:
    return ConflictError("store_mismatch", f"The database is older than the store, which {what}. {RECOVER}")
