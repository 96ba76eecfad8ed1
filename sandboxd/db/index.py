"""Queries on the index: which pack holds each blob, and whose store it is."""

import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from .database import Transaction
from .tables import Blob, Installation, Pack

BATCH = 5000  # both databases limit the parameters of a statement
PLACES = select(Blob.id, Blob.pack, Blob.start, Blob.length)


class Place(NamedTuple):
    id: str
    pack: str
    start: int
    length: int


def installation(db: Transaction) -> Installation:
    if not (row := db.scalar(select(Installation))):
        db.add(row := Installation(id=secrets.token_hex(6), database=secrets.token_hex(8), paired=False))
    return row


def mark_paired(db: Transaction) -> None:
    db.execute(update(Installation).values(paired=True))


def locate(db: Transaction, ids: Sequence[str]) -> list[Place]:
    return [
        Place(*row)
        for some in _batches(ids)
        for row in db.connection().execute(PLACES.where(Blob.id.in_(some)))
    ]


def intact(db: Transaction, ids: Sequence[str]) -> set[str]:
    """Those that need not be stored again."""
    known = select(Blob.id).where(~Blob.damaged)
    return {
        blob for some in _batches(ids) for blob in db.connection().scalars(known.where(Blob.id.in_(some)))
    }


def mark_damaged(db: Transaction, ids: Sequence[str], damaged: bool) -> None:
    for some in _batches(ids):
        db.connection().execute(
            update(Blob).where(Blob.id.in_(some), Blob.damaged != damaged).values(damaged=damaged)
        )


def packs(db: Transaction) -> dict[str, int]:
    return {pack: size for pack, size in db.execute(select(Pack.id, Pack.size))}  # noqa: C416


def in_pack(db: Transaction, pack: str) -> list[Place]:
    return [
        Place(*row) for row in db.connection().execute(PLACES.where(Blob.pack == pack).order_by(Blob.start))
    ]


def add_pack(db: Transaction, size: int, places: Sequence[Place], replacing: Sequence[str]) -> None:
    """A blob that is known keeps its place, unless that is damaged or being replaced."""
    db.add(Pack(id=places[0].pack, size=size))
    insert = (sqlite.insert if db.get_bind().dialect.name == "sqlite" else postgresql.insert)(Blob)
    moved = {name: insert.excluded[name] for name in ("pack", "start", "length", "damaged")}
    # In order of id, or two captures of the same files could deadlock.
    rows = [place._asdict() | {"damaged": False} for place in sorted(places)]
    for some in _batches(replacing):
        db.connection().execute(delete(Blob).where(Blob.pack.in_(some)))
    db.connection().execute(
        insert.on_conflict_do_update(index_elements=["id"], set_=moved, where=Blob.damaged.is_(True)), rows
    )
    drop_packs(db, replacing)


def forget(db: Transaction, pack: str, ids: Sequence[str]) -> None:
    for some in _batches(ids):
        db.connection().execute(delete(Blob).where(Blob.pack == pack, Blob.id.in_(some)))


def drop_packs(db: Transaction, ids: Sequence[str]) -> None:
    for some in _batches(ids):
        db.connection().execute(delete(Pack).where(Pack.id.in_(some)))


def clear(db: Transaction) -> None:
    db.execute(delete(Blob))
    db.execute(delete(Pack))


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + BATCH] for at in range(0, len(ids), BATCH))
