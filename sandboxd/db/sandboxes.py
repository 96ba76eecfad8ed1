"""Queries on sandboxes and their sessions."""

from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Update, and_, delete, func, or_, select, update

from ..errors import ConflictError, NotFoundError
from .database import Transaction
from .paging import page
from .tables import SandboxRow, SessionRow, SnapshotRow, now

LIVE = SandboxRow.state != "deleted"
UNTRACKED = {"synchronize_session": False, "populate_existing": True}

NamePatterns = Sequence[str]
"""The sandbox names that a token covers. A `*` in a pattern stands for any text."""
EVERY_NAME: NamePatterns = ("*",)


def name_matches(patterns: NamePatterns) -> ColumnElement[bool]:
    """The SQL form of `Grant.covers`. It avoids LIKE, which ignores case in SQLite."""
    length = func.length(SandboxRow.name)
    wildcards = [pattern.split("*") for pattern in patterns if "*" in pattern]
    return or_(
        SandboxRow.name.in_([pattern for pattern in patterns if "*" not in pattern]),
        *(
            and_(
                length >= len(start + end),
                func.substr(SandboxRow.name, 1, len(start)) == start,
                func.substr(SandboxRow.name, length - len(end) + 1) == end,
            )
            for start, end in wildcards
        ),
    )


def find(db: Transaction, name: str) -> SandboxRow | None:
    return db.scalar(select(SandboxRow).where(SandboxRow.name == name, LIVE))


def get(db: Transaction, name: str) -> SandboxRow:
    if row := find(db, name):
        return row
    raise NotFoundError("sandbox_not_found", f"There is no sandbox named {name!r}.")


def by_id(db: Transaction, sandbox_id: str) -> SandboxRow | None:
    return db.get(SandboxRow, sandbox_id)


def everything(db: Transaction) -> list[SandboxRow]:
    """Return every row, including deleted sandboxes that still have labelled snapshots."""
    return list(db.scalars(select(SandboxRow)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(SandboxRow.id)))


def generations(db: Transaction) -> dict[str, int]:
    return {key: generation for key, generation in db.execute(select(SandboxRow.id, SandboxRow.generation))}  # noqa: C416


def images_in_use(db: Transaction) -> set[str | None]:
    rows = db.execute(select(SandboxRow.image["id"].as_string(), SandboxRow.container_image))
    return {image for row in rows for image in row}


def add(db: Transaction, row: SandboxRow, head: SnapshotRow | None) -> SandboxRow:
    if head:
        row.head, row.saved_at = head.id, head.created_at
        db.add(head)
    db.add(row)
    db.flush()
    db.refresh(row)
    return row


def update_row(db: Transaction, /, row: SandboxRow, **values: object) -> SandboxRow:
    """Update a row without changing its state. Fails if anyone has changed it since `row` was read."""
    assert not values.keys() & {"state", "container_state"}, "use a transition from lifecycle.states"
    return compare_and_set(db, row, values)


def bump_generation(db: Transaction, row: SandboxRow) -> SandboxRow:
    return compare_and_set(db, row, {})


def compare_and_set(db: Transaction, row: SandboxRow, values: Mapping[str, object]) -> SandboxRow:
    change = _if_unchanged(row).values(generation=row.generation + 1, **values)
    changed: SandboxRow | None = db.scalar(change.returning(SandboxRow), execution_options=UNTRACKED)
    if changed:
        return changed
    detail = f"Sandbox {row.name!r} was changed by another call at the same time. Try again."
    raise ConflictError("concurrent_change", detail, retry_after=1)


def set_caller(db: Transaction, name: str, caller: str) -> bool:
    """Record the sandbox's latest caller. Returns False if that caller was recorded already."""
    other = update(SandboxRow).where(SandboxRow.name == name, LIVE, SandboxRow.caller != caller)
    return bool(db.scalar(other.values(caller=caller, caller_since=now()).returning(SandboxRow.id)))


def mark_published(db: Transaction, row: SandboxRow) -> None:
    """Note that the store's record is up to date, unless the row has changed since it was read.

    This does not raise the generation, so it needs no lock.
    """
    db.execute(_if_unchanged(row).values(published=True))


def _if_unchanged(row: SandboxRow) -> Update:
    return update(SandboxRow).where(SandboxRow.id == row.id, SandboxRow.generation == row.generation)


def unpublish(db: Transaction, sandbox_id: str) -> bool:
    """Mark the store's record as stale. Returns False if the sandbox no longer exists."""
    change = update(SandboxRow).where(SandboxRow.id == sandbox_id).returning(SandboxRow.id)
    return bool(db.scalar(change.values(published=False, generation=SandboxRow.generation + 1)))


def commit(
    db: Transaction, /, row: SandboxRow, snapshot: SnapshotRow, *others: SnapshotRow, **values: object
) -> SandboxRow:
    """Add snapshots, and make `snapshot` the sandbox's head."""
    db.add_all([snapshot, *others])
    return update_row(db, row, head=snapshot.id, published=False, **values)


def drop(db: Transaction, row: SandboxRow) -> None:
    db.execute(delete(SessionRow).where(SessionRow.sandbox_id == row.id))
    db.execute(delete(SandboxRow).where(SandboxRow.id == row.id))


def to_reconcile(db: Transaction, but_ids: Sequence[str] = ()) -> list[SandboxRow]:
    """Return the sandboxes that have a container, a stale record or an unfinished start or stop."""
    active = SandboxRow.state.not_in(["stopped", "deleted"])
    may_need_work = or_(SandboxRow.container.is_not(None), ~SandboxRow.published, active)
    return list(db.scalars(select(SandboxRow).where(may_need_work, SandboxRow.id.not_in(but_ids))))


def kept(db: Transaction) -> list[SandboxRow]:
    """Return the sandboxes that have a kept container, most recently used first."""
    rows = select(SandboxRow).filter_by(state="stopped", container_state="clean")
    return list(db.scalars(rows.order_by(SandboxRow.saved_at.desc())))


def search(
    db: Transaction,
    patterns: NamePatterns,
    prefix: str,
    part: str,
    state: str | None,
    paused: bool | None,
    labels: list[str],
    cursor: str | None,
    limit: int,
) -> tuple[list[SandboxRow], str | None]:
    stored_states = ("running", "paused") if state == "running" else (state,)
    rows = select(SandboxRow).where(SandboxRow.state.in_(stored_states) if state else LIVE)
    if paused is not None:
        rows = rows.where(SandboxRow.state == "paused" if paused else SandboxRow.state != "paused")
    if "*" not in patterns:
        rows = rows.where(name_matches(patterns))
    if prefix:
        # Not LIKE, which ignores case in SQLite.
        rows = rows.where(func.substr(SandboxRow.name, 1, len(prefix)) == prefix)
    if part:
        rows = rows.where(SandboxRow.name.icontains(part, autoescape=True))
    for label in labels:
        key, has_value, value = label.partition("=")
        found = SandboxRow.settings["labels"][key].as_string()
        rows = rows.where(found == value if has_value else found.is_not(None))
    return page(db, rows, SandboxRow.created_at, cursor, limit)


def sessions(
    db: Transaction, name: str, cursor: str | None, limit: int
) -> tuple[list[SessionRow], str | None]:
    rows = select(SessionRow).where(SessionRow.sandbox_id == get(db, name).id)
    return page(db, rows, SessionRow.started_at, cursor, limit)
