"""Queries on the index: which pack holds each blob, and whose store it is."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.dialects import postgresql, sqlite

from .database import Transaction
from .tables import Blob, Installation, Pack

BATCH = 5000  # both databases limit the parameters of a statement


class Place(NamedTuple):
    id: str
    pack: str
    start: int
    length: int


def installation(db: Transaction) -> Installation:
    if not (row := db.scalar(select(Installation))):
        db.add(row := Installation(id=secrets.token_hex(6), paired=False))
    return row


def mark_paired(db: Transaction) -> None:
    db.execute(update(Installation).values(paired=True))


def locate(db: Transaction, ids: Sequence[str]) -> list[Place]:
    columns = select(Blob.id, Blob.pack, Blob.start, Blob.length)
    batches = (columns.where(Blob.id.in_(ids[at : at + BATCH])) for at in range(0, len(ids), BATCH))
    return [Place(*row) for batch in batches for row in db.connection().execute(batch)]


def add_pack(db: Transaction, pack: str, size: int, places: Sequence[Place]) -> None:
    db.add(Pack(id=pack, size=size))
    insert = sqlite.insert if db.get_bind().dialect.name == "sqlite" else postgresql.insert
    # Two captures at once may each store the same blob.
    db.connection().execute(insert(Blob).on_conflict_do_nothing(), [place._asdict() for place in places])
