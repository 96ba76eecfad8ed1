"""Making sure that a database and a store belong together. With the wrong one, collection would empty it."""

from ..db import index, sandboxes, snapshots
from ..errors import ConflictError
from .records import InstallationRecord, Manifest, SandboxRecord
from .repository import Repository

RECOVER = "To rebuild the database from the store, run `sandboxd store recover` on an empty one."


def pair(repository: Repository, *, create: bool = True) -> None:
    """At the first start, if `create`, a new database takes an empty store."""
    row, url = repository.db.run(index.installation), repository.store.url
    ours = InstallationRecord(id=row.id, database=row.database)
    if create and not row.paired:
        repository.store.create()
    found = repository.read_identity()
    if found is None and create and not row.paired and not repository.ids(SandboxRecord):
        repository.write_identity(found := ours)
    if found != ours:
        if found is None:
            fault = f"The store {url} is empty or has lost its object `installation`"
        elif found.id == ours.id:
            fault = f"The store {url} has been recovered into another database"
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
    """A database put back from a backup has the right ids, and knows nothing of what was saved since."""
    unknown = repository.ids(Manifest) - repository.db.run(snapshots.ids)
    suspects = {manifest.sandbox_id for _, manifest in repository.load_all(Manifest, unknown) if manifest}
    suspects |= repository.ids(SandboxRecord) - repository.db.run(sandboxes.ids)
    for sandbox_id, record in repository.load_all(SandboxRecord, suspects):
        row = repository.db.run(sandboxes.by_id, sandbox_id)
        if record and not row:
            record = repository.load(SandboxRecord, sandbox_id)  # it may have been deleted just now
        if record and (
            record.generation > row.generation if row else record.snapshot_labels or not record.deleted
        ):
            detail = f"The database is older than the store, which knows more of {record.name!r}. {RECOVER}"
            raise ConflictError("store_mismatch", detail)
