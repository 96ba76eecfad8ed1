"""Queries on events.

Events are committed in the order of their ids. So a reader that has seen one id has seen all lower ones,
and that id is all that it needs to go on later.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import BigInteger, Integer, Select, bindparam, case, cast, delete, func, insert, or_, select

from ..models import Event, EventType
from .database import Transaction, before_commit
from .lease import Kind
from .names import EVERY_NAME, NamePatterns, name_matches
from .tables import EventRow, SandboxRow, TokenRow, now

MAX_PER_SANDBOX = 10_000

# An id is the time in microseconds if that is high enough, so ids also grow across a recovery.
_CLOCK, _LATEST = bindparam("clock", type_=BigInteger), func.max(EventRow.id)
_NEXT_ID = select(case((_LATEST >= _CLOCK, _LATEST + 1), else_=_CLOCK)).scalar_subquery()
_INSERT = insert(EventRow).values(id=_NEXT_ID).inline()
_LOCK = select(func.pg_advisory_xact_lock(cast(Kind.EVENTS, Integer), 0))


class Filter(NamedTuple):
    types: Sequence[str] = ()
    """Empty for all types."""
    sandbox: str | None = None
    patterns: NamePatterns = EVERY_NAME
    token_id: str | None = None
    sandbox_id: str | None = None


def add(db: Transaction, sandbox: SandboxRow, type: EventType, /, **data: object) -> None:
    """Store an event with the transaction's other changes."""
    event = {"at": now(), "type": type, "sandbox": sandbox.name, "sandbox_id": sandbox.id, "data": data}
    before_commit(db, partial(_insert, db, event))


def _insert(db: Transaction, event: Mapping[str, object]) -> None:
    """Insert under a lock that lasts until the commit. It is taken last, so it cannot cause a deadlock."""
    if (connection := db.connection()).dialect.name == "postgresql":  # SQLite has one writer anyway
        connection.execute(_LOCK)
    connection.execute(_INSERT, {**event, "clock": time.time_ns() // 1000})


def describe(row: EventRow) -> Event:
    return Event.model_validate(vars(row) | {"id": str(row.id)})


def latest_id(db: Transaction) -> int:
    return db.connection().scalar(select(_LATEST)) or 0


def after(db: Transaction, wanted: Filter, position: int, limit: int) -> tuple[list[EventRow], int]:
    """Return the next events after a position, and the position up to which there are no others."""
    end = max(position, latest_id(db))
    rows = _matching(wanted).where(EventRow.id > position, EventRow.id <= end)
    found = list(db.scalars(rows.order_by(EventRow.id).limit(limit)))
    return found, found[-1].id if len(found) == limit else end


def between(
    db: Transaction, wanted: Filter, low: int, high: int, limit: int, *, newest_first: bool
) -> list[EventRow]:
    rows = _matching(wanted).where(EventRow.id > low, EventRow.id < high)
    return list(db.scalars(rows.order_by(EventRow.id.desc() if newest_first else EventRow.id).limit(limit)))


def count_after(db: Transaction, wanted: Filter, position: int) -> int:
    return db.scalar(_matching(wanted).where(EventRow.id > position).with_only_columns(func.count())) or 0


def prune(db: Transaction, since_id: int, max_entries: int, oldest: datetime) -> int:
    """Delete old events, and those over the limits. Returns the `since_id` for the next call.

    Only the names that have had events after `since_id` can have passed their own limit.
    """
    latest, newest_first = latest_id(db), select(EventRow.id).order_by(EventRow.id.desc())
    db.execute(delete(EventRow).where(EventRow.id < oldest.timestamp() * 10**6))
    for name in db.scalars(select(EventRow.sandbox).where(EventRow.id > since_id).distinct()).all():
        own = EventRow.sandbox == name
        if too_old := db.scalar(newest_first.where(own).offset(MAX_PER_SANDBOX).limit(1)):
            db.execute(delete(EventRow).where(own, EventRow.id <= too_old))
    if latest > since_id and (too_old := db.scalar(newest_first.offset(max_entries).limit(1))):
        db.execute(delete(EventRow).where(EventRow.id <= too_old))
    return latest


def _matching(wanted: Filter) -> Select[EventRow]:
    """Select events.

    Of a deleted sandbox, a token with patterns gets only the events since the token was created, so the next
    user of a name learns nothing of the last.
    """
    rows = select(EventRow)
    if wanted.types:
        rows = rows.where(EventRow.type.in_(wanted.types))
    if wanted.sandbox:
        rows = rows.where(EventRow.sandbox == wanted.sandbox)
    if wanted.sandbox_id:
        rows = rows.where(EventRow.sandbox_id == wanted.sandbox_id)
    if "*" in wanted.patterns:
        return rows
    live = select(SandboxRow.id).where(SandboxRow.id == EventRow.sandbox_id, SandboxRow.state != "deleted")
    issued = select(TokenRow.created_at).where(TokenRow.id == wanted.token_id).scalar_subquery()
    covered = name_matches(EventRow.sandbox, wanted.patterns)
    return rows.where(covered, or_(EventRow.at >= issued, live.exists()))
