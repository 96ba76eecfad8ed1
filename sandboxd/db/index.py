"""Queries on the index: which pack holds each blob, and which installation the store belongs to."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from .database import Transaction
from .tables import BlobRow, InstallationRow, PackRow

BATCH = 5000  # both databases limit the parameters of a statement
NOWHERE = ""  # stands for the pack of a blob that is needed but missing
LOCATIONS = select(BlobRow.id, BlobRow.pack, BlobRow.start, BlobRow.length).where(BlobRow.pack != NOWHERE)
# Built once, since every read and write of the store begins with one of these queries.
AMONG = BlobRow.id.in_(bindparam("ids", expanding=True))
LOCATIONS_AMONG, INTACT_AMONG = LOCATIONS.where(AMONG), select(BlobRow.id).where(~BlobRow.damaged, AMONG)
DEFAULTS = select(InstallationRow.defaults)


class BlobLocation(NamedTuple):
    id: str
    pack: str
    start: int
    length: int


def installation(db: Transaction) -> InstallationRow:
    if not (row := db.scalar(select(InstallationRow))):
        row = InstallationRow(
            id=secrets.token_hex(6), database=secrets.token_hex(8), paired=False, collections=0
        )
        db.add(row)
    return row


def mark_paired(db: Transaction) -> None:
    db.execute(update(InstallationRow).values(paired=True))


def defaults(db: Transaction) -> dict[str, Any]:
    return db.connection().scalar(DEFAULTS) or {}


def set_defaults(db: Transaction, settings: dict[str, Any]) -> None:
    db.execute(update(InstallationRow).values(defaults=settings))


def count_collection(db: Transaction) -> int:
    row = installation(db)
    row.collections += 1
    return row.collections


def locate(db: Transaction, ids: Sequence[str]) -> list[BlobLocation]:
    results = (db.connection().execute(LOCATIONS_AMONG, {"ids": batch}) for batch in _batches(ids))
    return [BlobLocation(*row) for rows in results for row in rows]


def intact(db: Transaction, ids: Sequence[str]) -> set[str]:
    """Return the blobs among `ids` that are stored and not known to be damaged."""
    return {blob for batch in _batches(ids) for blob in db.connection().scalars(INTACT_AMONG, {"ids": batch})}


def damaged(db: Transaction) -> dict[str, str]:
    """Return the pack of each blob that is known to be damaged or missing."""
    return {blob: pack for blob, pack in db.execute(select(BlobRow.id, BlobRow.pack).where(BlobRow.damaged))}  # noqa: C416


def mark_damaged(db: Transaction, locations: Iterable[BlobLocation], damaged: bool) -> None:
    """Set or clear the blobs' damage flag. A blob that has moved to another pack is skipped."""
    by_pack = defaultdict(list)
    for location in locations:
        by_pack[location.pack].append(location.id)
    for pack, ids in by_pack.items():
        for batch in _batches(ids):
            in_place = update(BlobRow).where(BlobRow.id.in_(batch), BlobRow.pack == pack)
            db.connection().execute(in_place.where(BlobRow.damaged != damaged).values(damaged=damaged))


def mark_missing(db: Transaction, ids: Iterable[str]) -> None:
    if rows := [BlobLocation(blob, NOWHERE, 0, 0)._asdict() | {"damaged": True} for blob in sorted(ids)]:
        db.connection().execute(_insert(db).on_conflict_do_nothing(), rows)


def packs(db: Transaction) -> dict[str, int]:
    return {pack: size for pack, size in db.execute(select(PackRow.id, PackRow.size))}  # noqa: C416


def in_pack(db: Transaction, pack: str) -> list[BlobLocation]:
    query = LOCATIONS.where(BlobRow.pack == pack).order_by(BlobRow.start)
    return [BlobLocation(*row) for row in db.connection().execute(query)]


def add_pack(db: Transaction, size: int, locations: Sequence[BlobLocation], replacing: Sequence[str]) -> None:
    """Index a new pack, and remove the packs that it replaces."""
    db.add(PackRow(id=locations[0].pack, size=size))
    for batch in _batches(replacing):
        db.connection().execute(delete(BlobRow).where(BlobRow.pack.in_(batch)))
    add_locations(db, locations)
    drop_packs(db, replacing)


def add_locations(db: Transaction, locations: Iterable[BlobLocation]) -> None:
    """Index blobs. A blob that is indexed already stays where it is, unless that copy is damaged."""
    insert = _insert(db)
    moved = {name: insert.excluded[name] for name in ("pack", "start", "length", "damaged")}
    # In order of id, or two captures of the same files could deadlock.
    if rows := [location._asdict() | {"damaged": False} for location in sorted(locations)]:
        is_damaged = BlobRow.damaged.is_(True)
        upsert = insert.on_conflict_do_update(index_elements=["id"], set_=moved, where=is_damaged)
        db.connection().execute(upsert, rows)


def forget(db: Transaction, pack: str, ids: Sequence[str]) -> None:
    for batch in _batches(ids):
        db.connection().execute(delete(BlobRow).where(BlobRow.pack == pack, BlobRow.id.in_(batch)))


def drop_packs(db: Transaction, ids: Sequence[str]) -> None:
    for batch in _batches(ids):
        db.connection().execute(delete(PackRow).where(PackRow.id.in_(batch)))


def clear(db: Transaction) -> None:
    db.execute(delete(BlobRow))
    db.execute(delete(PackRow))


def _insert(db: Transaction) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(BlobRow) if db.get_bind().dialect.name == "sqlite" else postgresql.insert(BlobRow)


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + BATCH] for at in range(0, len(ids), BATCH))
