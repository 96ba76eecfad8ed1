"""Queries on sandboxes and their sessions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    SQLColumnExpression,
    Update,
    case,
    delete,
    func,
    literal,
    or_,
    select,
    update,
)

from ..errors import ConflictError, NotFoundError
from . import events, token_caps
from .database import Transaction
from .names import NamePatterns, name_matches
from .paging import page
from .tables import SandboxRow, SessionRow, SnapshotRow, TemplateRow, UtcTime, now

Order = Literal["created", "last_used", "name", "snapshot"]

LIVE = SandboxRow.state != "deleted"
UNTRACKED = {"synchronize_session": False, "populate_existing": True}


@dataclass(frozen=True)
class Filter:
    """The conditions of a search. A sandbox must meet all of them."""

    id: str | None = None
    prefix: str | None = None
    part: str = ""
    state: str | None = None
    paused: bool | None = None
    labels: Sequence[tuple[str, str | None]] = ()
    """Keys, each with its value, or None for any value."""
    image: str | None = None
    older_than: float | None = None
    unused_for: float | None = None
    awake: bool | None = None
    """Whether the sandbox is neither paused nor stopped."""
    templates: Sequence[str] = ()
    created_after: datetime | None = None


def find(db: Transaction, name: str) -> SandboxRow | None:
    return db.scalar(select(SandboxRow).where(SandboxRow.name == name, LIVE))


def get(db: Transaction, name: str) -> SandboxRow:
    if row := find(db, name):
        return row
    raise NotFoundError("sandbox_not_found", f"There is no sandbox named {name!r}.")


def by_id(db: Transaction, sandbox_id: str) -> SandboxRow | None:
    return db.get(SandboxRow, sandbox_id)


def by_ids(db: Transaction, ids: Collection[str]) -> dict[str, SandboxRow]:
    """Return those of these sandboxes that have not been deleted."""
    return {row.id: row for row in db.scalars(select(SandboxRow).where(SandboxRow.id.in_(ids), LIVE))}


def everything(db: Transaction) -> list[SandboxRow]:
    """Return every row, including deleted sandboxes that still have labelled snapshots."""
    return list(db.scalars(select(SandboxRow)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(SandboxRow.id)))


def generations(db: Transaction) -> dict[str, int]:
    return {key: generation for key, generation in db.execute(select(SandboxRow.id, SandboxRow.generation))}  # noqa: C416


def images_in_use(db: Transaction) -> set[str | None]:
    """Return the ids of the images that a container runs, or that an upgrade may need to compare with."""
    columns = [table.image["id"].as_string() for table in (SandboxRow, SnapshotRow, TemplateRow)]
    return {key for column in (*columns, SandboxRow.container_image) for key in db.scalars(select(column))}


def add(db: Transaction, row: SandboxRow, head: SnapshotRow | None) -> SandboxRow:
    token_caps.check_sandboxes(db, row)
    events.add(db, row, "sandbox.created", **{key: row.settings.get(key) for key in ("image", "template")})
    if head:
        row.head, row.saved_at = head.id, head.created_at
        _add_snapshot(db, row, head)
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


def set_failing_services(
    db: Transaction, sandbox_id: str, session_id: str, names: list[str]
) -> SandboxRow | None:
    """Record what a session's guest reported. Returns None if that session has ended."""
    own = update(SandboxRow).filter_by(id=sandbox_id, session_id=session_id)
    return db.scalar(own.values(failing_services=names).returning(SandboxRow))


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
    for added in (*others, snapshot):
        _add_snapshot(db, row, added)
    return update_row(db, row, head=snapshot.id, published=False, **values)


def _add_snapshot(db: Transaction, row: SandboxRow, snapshot: SnapshotRow) -> None:
    db.add(snapshot)
    if snapshot.source and (source := db.get(SnapshotRow, snapshot.source)) and source.expires_after:
        source.start_expiry(source.expires_after)
    details = {"snapshot": snapshot.id, "reason": snapshot.reason, "label": snapshot.label}
    events.add(db, row, "snapshot.created", **details)


def set_save_error(db: Transaction, row: SandboxRow, error: str) -> SandboxRow:
    """Record why a sandbox could not be saved. A retry that fails in the same way is no new event."""
    if error != row.save_error:
        events.add(db, row, "snapshot.failed", error=error)
    return update_row(db, row, save_error=error)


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


def with_sessions(db: Transaction) -> list[tuple[str, str]]:
    """Return the id and name of each sandbox that is running or paused."""
    columns = select(SandboxRow.id, SandboxRow.name).where(SandboxRow.state.in_(["running", "paused"]))
    return [(key, name) for key, name in db.execute(columns)]


def expiring(db: Transaction) -> list[tuple[str, float, datetime]]:
    """Return the name and `delete_after` of each sandbox that has one, and since when it seems unused."""
    seconds = SandboxRow.settings["delete_after"].as_float()
    columns = select(SandboxRow.name, seconds, SandboxRow.expiry_from, _last_use({}))
    rows = db.execute(columns.where(LIVE, seconds.is_not(None)))
    return [(name, limit, max(set_at or used_at, used_at)) for name, limit, set_at, used_at in rows]


def search(
    db: Transaction,
    patterns: NamePatterns,
    wanted: Filter,
    live_uses: Mapping[str, datetime],
    cursor: str | None,
    limit: int,
    *,
    order: Order = "created",
    ascending: bool = False,
) -> tuple[list[SandboxRow], str | None]:
    """Return a page of sandboxes. `live_uses` has the last use of those that have a session, by id."""
    stored_states = ("running", "paused") if wanted.state == "running" else (wanted.state,)
    rows = select(SandboxRow).where(SandboxRow.state.in_(stored_states) if wanted.state else LIVE)
    if wanted.id:
        rows = rows.filter_by(id=wanted.id)
    if wanted.paused is not None:
        rows = rows.where(SandboxRow.state == "paused" if wanted.paused else SandboxRow.state != "paused")
    if wanted.awake is not None:
        is_awake = SandboxRow.state.in_(["starting", "running"])
        rows = rows.where(is_awake if wanted.awake else ~is_awake)
    if wanted.templates:
        rows = rows.where(SandboxRow.settings["template"].as_string().in_(wanted.templates))
    if wanted.created_after:
        rows = rows.where(SandboxRow.created_at >= wanted.created_after)
    if "*" not in patterns:
        rows = rows.where(name_matches(SandboxRow.name, patterns))
    if prefix := wanted.prefix:
        # Not LIKE, which ignores case in SQLite.
        rows = rows.where(func.substr(SandboxRow.name, 1, len(prefix)) == prefix)
    if wanted.part:
        rows = rows.where(SandboxRow.name.icontains(wanted.part, autoescape=True))
    for key, value in wanted.labels:
        found = SandboxRow.settings["labels"][key].as_string()
        rows = rows.where(found.is_not(None) if value is None else found == value)
    if wanted.image:
        rows = rows.where(_has_image(wanted.image))
    if wanted.older_than is not None:
        rows = rows.where(SandboxRow.created_at <= now() - timedelta(seconds=wanted.older_than))
    if wanted.unused_for is not None:
        rows = rows.where(_last_use(live_uses) <= now() - timedelta(seconds=wanted.unused_for))
    columns: dict[Order, SQLColumnExpression[Any]] = {
        "created": SandboxRow.created_at,
        "last_used": _last_use(live_uses),
        "name": SandboxRow.name,
        "snapshot": func.coalesce(SandboxRow.head, ""),
    }
    return page(db, rows, columns[order], cursor, limit, ascending=ascending)


def _has_image(reference: str) -> ColumnElement[bool]:
    """Match an image as Docker would: a name with or without `:latest`, or an id that may be shortened."""
    name, image_id = (SandboxRow.image[key].as_string() for key in ("name", "id"))
    plain, digits = reference.removesuffix(":latest"), reference.removeprefix("sha256:")
    by_id = (
        image_id.contains(f"sha256:{digits}")
        if re.fullmatch("[0-9a-f]{12,64}", digits)
        else image_id == reference
    )
    return or_(name.in_([plain, f"{plain}:latest"]), by_id)


def _last_use(live_uses: Mapping[str, datetime]) -> ColumnElement[Any]:
    stored = func.coalesce(SandboxRow.last_used_at, SandboxRow.created_at)
    live = {key: literal(moment, UtcTime) for key, moment in live_uses.items()}
    return case(live, value=SandboxRow.id, else_=stored) if live else stored
