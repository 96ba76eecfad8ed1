"""Checks that a database and a store belong together.

With the wrong database, garbage collection would take everything in the store for garbage.
"""

from ..db import index, sandboxes
from ..errors import ConflictError
from .records import ImageRecord, InstallationRecord, SandboxRecord
from .repository import RECLAIM_ADVICE, Repository

RECOVER = "To rebuild the database from the store, run `sandboxd store recover` on an empty one."


def pair(repository: Repository, *, create: bool = True) -> None:
    """Raise `store_mismatch` unless the store belongs to this database, and set `repository.identity`.

    With `create`, a new database takes ownership of an empty store. That happens at the first start.
    """
    row, url = repository.db.run(index.installation), repository.store.url
    expected = InstallationRecord(id=row.id, database=row.database)
    if create and not row.paired:
        repository.store.create()
    stored = repository.read_identity()
    if stored is None and create and not row.paired and not repository.ids(SandboxRecord):
        repository.write_identity(expected)
        stored = expected
    if not expected.same_owner(stored):
        if stored is None:
            problem = f"The store {url} is empty or has lost its object `installation`"
        elif stored.id == expected.id:
            detail = f"The store {url} has been recovered into another database. Use that one."
            advice = f" {RECLAIM_ADVICE}" if expected.database in stored.earlier else ""
            raise ConflictError("store_mismatch", detail + advice)
        else:
            problem = f"The store {url} belongs to installation {stored.id}"
        raise ConflictError(
            "store_mismatch",
            f"{problem}, but the database {f'belongs to {expected.id}' if row.paired else 'is new'}. "
            f"Check SANDBOXD_STORE_URL and SANDBOXD_DATABASE_URL. {RECOVER}",
        )
    if not row.paired:
        repository.db.run(index.mark_paired)
    repository.identity = expected


def check_not_behind(repository: Repository) -> None:
    """Raise `store_mismatch` if the database is older than the store.

    A database that was restored from a backup has the right ids, but lacks everything saved since. The store
    is read first, because every change reaches the database before it reaches the store.
    """
    collections, records = repository.read_collections(), _records(repository)
    generations = repository.db.run(sandboxes.generations)
    if collections and collections.count > repository.db.run(index.installation).collections:
        raise _behind_error("has been garbage-collected since")
    for record in records:
        if record.id in generations:
            ahead = record.generation > generations[record.id]
        else:  # read the record again, since the sandbox may have been deleted just now
            reloaded = repository.load(SandboxRecord, record.id) if _is_in_use(record) else None
            ahead = bool(reloaded and _is_in_use(reloaded))
        if ahead:
            raise _behind_error(f"has a newer record of {record.name!r}")


def reclaim(repository: Repository) -> bool:
    """Undo a recovery: make the store belong to this database again. Returns False if it already does.

    This is refused if a database that a recovery made has changed the store since.
    """
    row, stored = repository.db.run(index.installation), repository.read_identity()
    if not stored or stored.id != row.id or row.database not in stored.earlier:
        pair(repository, create=False)
        return False
    position = stored.earlier.index(row.database)
    later = {*stored.earlier[position + 1 :], stored.database}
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
    unknown = [key for key, image in images if image and not repository.db.run(index.intact, [image.listing])]
    repository.delete(ImageRecord, unknown)
    identity = InstallationRecord(id=row.id, database=row.database, earlier=stored.earlier[:position])
    repository.write_identity(identity)
    return True


def _records(repository: Repository) -> list[SandboxRecord]:
    loaded = repository.load_all(SandboxRecord, repository.ids(SandboxRecord))
    return [record for _, record in loaded if record]


def _is_in_use(record: SandboxRecord) -> bool:
    """Return whether the record is of a live sandbox, or of a deleted one with labelled snapshots."""
    return bool(record.snapshot_labels) or not record.deleted


def _behind_error(what: str) -> ConflictError:
    return ConflictError("store_mismatch", f"The database is older than the store, which {what}. {RECOVER}")
