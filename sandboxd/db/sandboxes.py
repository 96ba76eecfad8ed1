"""Queries on sandboxes and their sessions."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Update, and_, delete, func, or_, select, update

from ..errors import ConflictError, NotFoundError
from ..models import Origin
from .database import Transaction
from .paging import page
from .tables import Connection, Sandbox, Session, Snapshot, now

LIVE = Sandbox.state != "deleted"
NO_CONTAINER: dict[str, object] = {
    **dict.fromkeys(("container", "container_image", "engine", "sync_token", "holds", "clean_at")),
    "kept_bytes": 0,
}
UNTRACKED = {"synchronize_session": False, "populate_existing": True}

# A token's names and patterns.
Reach = Sequence[str]
EVERY_NAME: Reach = ("*",)


def named(reach: Reach) -> ColumnElement[bool]:
    """As `Grant.covers`. Without LIKE, which in SQLite ignores case."""
    length = func.length(Sandbox.name)
    around = [pattern.split("*") for pattern in reach if "*" in pattern]
    return or_(
        Sandbox.name.in_([pattern for pattern in reach if "*" not in pattern]),
        *(
            and_(
                length >= len(start + end),
                func.substr(Sandbox.name, 1, len(start)) == start,
                func.substr(Sandbox.name, length - len(end) + 1) == end,
            )
            for start, end in around
        ),
    )


def find(db: Transaction, name: str) -> Sandbox | None:
    return db.scalar(select(Sandbox).where(Sandbox.name == name, LIVE))


def get(db: Transaction, name: str) -> Sandbox:
    if row := find(db, name):
        return row
    raise NotFoundError("sandbox_not_found", f"There is no sandbox named {name!r}.")


def by_id(db: Transaction, sandbox_id: str) -> Sandbox | None:
    return db.get(Sandbox, sandbox_id)


def everything(db: Transaction) -> list[Sandbox]:
    """Also the deleted ones that still have labelled snapshots."""
    return list(db.scalars(select(Sandbox)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(Sandbox.id)))


def generations(db: Transaction) -> dict[str, int]:
    return {key: generation for key, generation in db.execute(select(Sandbox.id, Sandbox.generation))}  # noqa: C416


def images_in_use(db: Transaction) -> set[str | None]:
    return {
        image
        for row in db.execute(select(Sandbox.image["id"].as_string(), Sandbox.container_image))
        for image in row
    }


def add(db: Transaction, row: Sandbox, head: Snapshot | None) -> Sandbox:
    if head:
        row.head, row.saved_at = head.id, head.created_at
        db.add(head)
    db.add(row)
    db.flush()
    db.refresh(row)
    return row


def advance(db: Transaction, /, row: Sandbox, **values: object) -> Sandbox:
    """The only way in which a sandbox's state changes: it fails if anyone has changed it since `row`."""
    change = _if_unchanged(row).values(generation=row.generation + 1, **values)
    changed: Sandbox | None = db.scalar(change.returning(Sandbox), execution_options=UNTRACKED)
    if changed:
        return changed
    raise ConflictError(
        "concurrent_change", f"Sandbox {row.name!r} changed meanwhile. Try again.", retry_after=1
    )


def set_caller(db: Transaction, name: str, caller: str) -> bool:
    """Whether it was another."""
    other = update(Sandbox).where(Sandbox.name == name, LIVE, Sandbox.caller != caller)
    return bool(db.scalar(other.values(caller=caller, caller_since=now()).returning(Sandbox.id)))


def mark_published(db: Transaction, row: Sandbox) -> None:
    """Unless it has changed since `row`. This fails nobody's `advance`, so it needs no lock."""
    db.execute(_if_unchanged(row).values(published=True))


def _if_unchanged(row: Sandbox) -> Update:
    return update(Sandbox).where(Sandbox.id == row.id, Sandbox.generation == row.generation)


def unpublish(db: Transaction, sandbox_id: str) -> bool:
    """False if there is no such sandbox any more."""
    change = update(Sandbox).where(Sandbox.id == sandbox_id).returning(Sandbox.id)
    return bool(db.scalar(change.values(published=False, generation=Sandbox.generation + 1)))


def begin_session(
    db: Transaction, /, row: Sandbox, session_id: str, origin: Origin, keeper: int | None, **values: object
) -> Sandbox:
    db.add(Session(id=session_id, sandbox_id=row.id, origin=origin, started_at=(began := now())))
    since = row.unsaved_since if row.holds == "dirty" else now()
    return advance(
        db,
        row,
        state="running",
        holds="dirty",
        unsaved_since=since,
        session_id=session_id,
        session_origin=origin,
        keeper=keeper,
        last_used_at=began,
        **values,
    )


def end_session(db: Transaction, /, row: Sandbox, ending: dict[str, object], **values: object) -> Sandbox:
    """With no session open, `ending` corrects the last one: its container was lost after it crashed."""
    if session_id := row.session_id or _crashed_session(db, row):
        db.execute(update(Session).where(Session.id == session_id).values(ended_at=now(), **ending))
    return advance(db, row, **{"state": "stopped", "session_id": None, "session_origin": None} | values)


def _crashed_session(db: Transaction, row: Sandbox) -> str | None:
    """The one that began at the last wake. If the clock went back, that is not the latest."""
    since = select(Session.id).where(Session.sandbox_id == row.id, Session.started_at >= row.last_used_at)
    return db.scalar(since.order_by(Session.started_at).limit(1))


def replace_session(db: Transaction, row: Sandbox, session_id: str, end_reason: str) -> Sandbox:
    """In the same container, with the same keeper."""
    row = end_session(db, row, {"end_reason": end_reason})
    return begin_session(db, row, session_id, "restarted", row.keeper)


def commit(
    db: Transaction, /, row: Sandbox, snapshot: Snapshot, *others: Snapshot, **values: object
) -> Sandbox:
    """`snapshot` becomes the head."""
    db.add_all([snapshot, *others])
    return advance(db, row, head=snapshot.id, published=False, **values)


def mark_deleted(db: Transaction, row: Sandbox, purge: bool) -> Sandbox:
    if purge:
        db.execute(update(Snapshot).where(Snapshot.sandbox_id == row.id).values(label=None))
    db.execute(delete(Connection).where(Connection.sandbox_id == row.id))
    gone = {"head": None, "session_id": None, "session_origin": None}
    return advance(db, row, state="deleted", published=False, secrets={}, ports={}, **gone)


def drop(db: Transaction, row: Sandbox) -> None:
    db.execute(delete(Session).where(Session.sandbox_id == row.id))
    db.execute(delete(Sandbox).where(Sandbox.id == row.id))


def unsettled(db: Transaction) -> list[Sandbox]:
    """All that reconciliation may have work on."""
    on_the_way = Sandbox.state.not_in(["stopped", "deleted"])
    return list(
        db.scalars(select(Sandbox).where(or_(Sandbox.container.is_not(None), ~Sandbox.published, on_the_way)))
    )


def kept(db: Transaction) -> list[Sandbox]:
    """Those with a clean container, most recently used first."""
    rows = select(Sandbox).where(
        Sandbox.container.is_not(None), Sandbox.holds == "clean", Sandbox.state == "stopped"
    )
    return list(db.scalars(rows.order_by(Sandbox.saved_at.desc())))


def search(
    db: Transaction,
    reach: Reach,
    prefix: str,
    part: str,
    state: str | None,
    labels: list[str],
    cursor: str | None,
    limit: int,
) -> tuple[list[Sandbox], str | None]:
    rows = select(Sandbox).where(Sandbox.state == state if state else LIVE)
    if "*" not in reach:
        rows = rows.where(named(reach))
    if prefix:
        rows = rows.where(func.substr(Sandbox.name, 1, len(prefix)) == prefix)  # SQLite's LIKE ignores case
    if part:
        rows = rows.where(Sandbox.name.icontains(part, autoescape=True))
    for label in labels:
        key, has_value, value = label.partition("=")
        found = Sandbox.settings["labels"][key].as_string()
        rows = rows.where(found == value if has_value else found.is_not(None))
    return page(db, rows, Sandbox.created_at, cursor, limit)


def sessions(db: Transaction, name: str, cursor: str | None, limit: int) -> tuple[list[Session], str | None]:
    return page(
        db, select(Session).where(Session.sandbox_id == get(db, name).id), Session.started_at, cursor, limit
    )
