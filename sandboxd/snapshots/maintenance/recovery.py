"""Rebuilds a database from the store alone."""

import secrets
from collections import defaultdict
from collections.abc import Iterator

from ...db import index
from ...db.database import Transaction
from ...db.index import BlobLocation
from ...db.tables import InstallationRow, SandboxRow, SnapshotRow, TemplateRow
from ...errors import ConflictError, NotFoundError
from ...models import RecoveryReport, Settings
from .. import packs
from ..records import InstallationRecord, Manifest, SandboxRecord, TemplateRecord
from ..repository import COLLECTIONS, DEFAULTS, INSTALLATION, DamageError, Repository
from . import ProgressCallback, counted, spares

SHUT_OUT = (
    "The store's earlier database is now shut out, and a daemon on it can save nothing. To undo that, run "
    "`sandboxd store reclaim` on that database before this one is used."
)


def recover(repository: Repository, report: ProgressCallback) -> RecoveryReport:
    """Fill an empty database from the store, and make the store belong to it.

    An interrupted recovery can be run again, because the database counts as in use only after the last step.
    """
    db = repository.db
    if db.run(index.installation).paired:
        detail = f"The database {db.engine.url} is in use. Recovery needs an empty one: move this one away."
        raise ConflictError("database_not_empty", detail)
    warnings = []
    try:
        old = repository.read_identity()
    except DamageError:
        old = None
        warnings.append(f"The object `{INSTALLATION}` is damaged, so the installation has a new id.")
    record_ids = repository.ids(SandboxRecord)
    if not old and not record_ids:
        detail = f"There is no store at {repository.store.url}. Check SANDBOXD_STORE_URL."
        raise NotFoundError("store_empty", detail)

    db.run(index.clear)
    warnings += _index_packs(repository, report)
    lineages: defaultdict[str, list[Manifest]] = defaultdict(list)
    ids = repository.ids(Manifest)
    for key, manifest in counted(report, "Reading manifests", repository.load_all(Manifest, ids), len(ids)):
        if manifest:
            lineages[manifest.sandbox_id].append(manifest)
        else:
            warnings.append(f"{Manifest.key(key)} is damaged, so that snapshot is lost.")
    sandbox_ids = record_ids | lineages.keys()
    loaded = repository.load_all(SandboxRecord, sandbox_ids)
    records = []
    for key, record in counted(report, "Reading sandboxes' records", loaded, len(sandbox_ids)):
        lineages[key] = _in_order(lineages[key])
        records += [record] if record else _guess_record(key, lineages[key], warnings)

    sandbox_rows, snapshot_rows = _rows(records, lineages, warnings)
    template_rows = _templates(repository, warnings)
    # A new database id, so that the old database is refused from now on, should it turn up.
    identity = InstallationRecord(
        id=old.id if old else secrets.token_hex(6),
        database=secrets.token_hex(8),
        earlier=[*old.earlier, old.database] if old else [],
    )
    if not (collections := repository.read_collections()):
        warnings.append(f"The object `{COLLECTIONS}` is damaged. The next collection rewrites it.")
    count = collections.count if collections else 0
    repository.write_identity(identity)
    installation = InstallationRow(id=identity.id, database=identity.database, paired=True, collections=count)
    try:
        installation.defaults = repository.read_defaults().settings
    except DamageError:
        warnings.append(f"The object `{DEFAULTS}` is damaged. Set the default settings again.")
    db.run(_fill, [*sandbox_rows, *snapshot_rows, *template_rows, installation])
    live = [row for row in sandbox_rows if row.state != "deleted"]
    return RecoveryReport(
        sandboxes=sorted(row.name for row in live),
        snapshots=len(snapshot_rows),
        templates=sorted(row.name for row in template_rows),
        supply_again=list(_to_supply(live)),
        warnings=warnings,
        notes=[SHUT_OUT] if old else [],
    )


def _templates(repository: Repository, warnings: list[str]) -> list[TemplateRow]:
    loaded = dict(repository.load_all(TemplateRecord, repository.ids(TemplateRecord)))
    damaged = [TemplateRecord.key(key) for key, record in loaded.items() if not record]
    warnings += [f"{key} is damaged, so that template is lost." for key in damaged]
    oldest_first = sorted(filter(None, loaded.values()), key=lambda record: record.created_at)
    return list({record.name: record.row() for record in oldest_first}.values())


def _to_supply(live: list[SandboxRow]) -> Iterator[str]:
    """Describe what the store does not hold, and the operator must therefore supply again."""
    yield "The token: set SANDBOXD_TOKEN, or give clients the one that the next start makes."
    if any(row.ports for row in live):
        yield "The secret key: set SANDBOXD_SECRET_KEY to the old one, or private previews get new keys."
    for row in live:
        if not row.head:
            yield f"The image {row.settings['image']}, for {row.name!r}, which has no snapshot."
        for secret in row.settings["secrets"]:
            yield f"The value of the secret {secret!r}, for {row.name!r}."


def _index_packs(repository: Repository, report: ProgressCallback) -> list[str]:
    """Add every pack in the store to the index, and return warnings about damaged packs."""

    def add(item: tuple[str, int]) -> tuple[str, bool, list[BlobLocation]]:
        pack, size = item
        locations, intact = spares.contents(repository, pack, size)
        if locations:
            repository.db.run(index.add_pack, size, locations, [])
        return pack, intact, list(set(locations).difference(repository.db.run(index.in_pack, pack)))

    stored, warnings = repository.stored_packs(), []
    added = repository.transfers.map(add, stored.items())
    for pack, intact, spare in counted(report, "Indexing packs", added, len(stored)):
        spares.adopt(repository, spare)  # the copy that was indexed first may be a damaged one
        if not intact:
            advice = "`sandboxd store verify` tells whether a snapshot is."
            warnings.append(f"{packs.key(pack)} is damaged. {advice}")
    return warnings


def _in_order(lineage: list[Manifest]) -> list[Manifest]:
    """Sort manifests oldest first, but each after its parent even if the clock went back between them."""
    unplaced, ordered = {manifest.id: manifest for manifest in lineage}, list[Manifest]()
    for manifest in sorted(lineage, key=lambda manifest: manifest.created_at):
        ancestry, key = [], manifest.id
        while ancestor := unplaced.pop(key, None):
            ancestry.append(ancestor)
            key = ancestor.parent or ""
        ordered += reversed(ancestry)
    return ordered


def _guess_record(sandbox_id: str, lineage: list[Manifest], warnings: list[str]) -> list[SandboxRecord]:
    """Reconstruct a lost sandbox record from its manifests. Returns no record if there are none.

    A tombstone is deleted after its manifests, so manifests without a record belong to a live sandbox.
    """
    if not lineage:
        warnings.append(f"{SandboxRecord.key(sandbox_id)} is damaged, and that sandbox has no snapshot.")
        return []
    last = lineage[-1]
    warnings.append(
        f"The record of {last.sandbox!r} is lost: {SandboxRecord.key(sandbox_id)} is missing or damaged. "
        "Give it its settings and snapshot labels again."
    )
    record = SandboxRecord(
        id=sandbox_id,
        name=last.sandbox,
        generation=-1,  # marks the record as not in the store
        database="",
        created_at=lineage[0].created_at,
        deleted=False,
        head=last.id,
        settings=Settings(image=last.image.name).model_dump(),
        image=last.image,
        snapshot_labels={},
    )
    return [record]


def _rows(
    records: list[SandboxRecord], lineages: dict[str, list[Manifest]], warnings: list[str]
) -> tuple[list[SandboxRow], list[SnapshotRow]]:
    """Build the database rows of the sandboxes and their snapshots."""
    sandbox_rows, snapshot_rows, names = [], [], set()
    for record in sorted(records, key=lambda record: record.created_at, reverse=True):
        deleted, name = record.deleted, record.name
        if not deleted and name in names:  # its deletion, or its failed creation, never reached the store
            name = f"{name[:100]}-{record.id}"
            warnings.append(f"An earlier sandbox was also named {record.name!r}. It is now {name!r}.")
        if not deleted:
            names.add(name)
        retained = {m.id: m for m in lineages[record.id] if not deleted or m.id in record.snapshot_labels}
        if record.deleted and not retained:
            continue
        head = None if deleted else retained.get(record.head or "") or next(reversed(retained.values()), None)
        if not deleted and record.head and record.head not in retained:
            fallback = f"snapshot {head.id} of {head.created_at:%F %T} UTC" if head else "its image"
            warnings.append(f"The head of {record.name!r} is lost. It will wake from {fallback}.")
        head_id = head.id if head else None
        row = SandboxRow(
            **record.model_dump(
                include={"id", "created_at", "settings", "image", "ports", "peer_ids", "set_up"}
            ),
            name=name,
            template=record.template,
            created_by=record.created_by,
            deadline=record.deadline
            and record.deadline | {"at": record.created_at.isoformat()},  # as if it had passed
            generation=record.generation + 1,
            state="deleted" if deleted else "stopped",
            head=head_id,
            saved_at=head.created_at if head else None,
            published=record.generation >= 0 and (name, head_id) == (record.name, record.head),
        )
        sandbox_rows.append(row)
        for manifest in retained.values():
            snapshot_rows.append(manifest.row(record.snapshot_labels.get(manifest.id)))
            snapshot_rows[-1].start_expiry(record.snapshot_expiries.get(manifest.id))  # its last use is lost

    known, last = {snapshot.id for snapshot in snapshot_rows}, dict[str, str]()
    for snapshot in snapshot_rows:  # a manifest still names its parent after that has been deleted
        if snapshot.parent not in known:
            snapshot.parent = last.get(snapshot.sandbox_id)
        last[snapshot.sandbox_id] = snapshot.id
    return sandbox_rows, snapshot_rows


def _fill(db: Transaction, rows: list[object]) -> None:
    """Insert the recovered rows, replacing the new database's own installation row."""
    db.delete(index.installation(db))
    db.flush()
    db.add_all(rows)
