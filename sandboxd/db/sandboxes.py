"""Queries on sandboxes and their sessions."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Update, and_, delete, func, or_, select, update

from ..errors import ConflictError, NotFoundError
from ..models import Origin
from .database import Transaction
from .paging import page
from .tables import ConnectionRow, SandboxRow, SessionRow, SnapshotRow, now

LIVE = SandboxRow.state != "deleted"
NO_CONTAINER: dict[str, object] = {
    **dict.fromkeys(("container", "container_image", "engine", "sync_token", "holds", "clean_at")),
    "kept_bytes": 0,
}
UNTRACKED = {"synchronize_session": False, "populate_existing": True}

# A token's names and patterns.
NamePatterns = Sequence[str]
EVERY_NAME: NamePatterns = ("*",)


def named(reach: NamePatterns) -> ColumnElement[bool]:
    """As `Grant.covers`. Without LIKE, which in SQLite ignores case."""
    length = func.length(SandboxRow.name)
    around = [pattern.split("*") for pattern in reach if "*" in pattern]
    return or_(
        SandboxRow.name.in_([pattern for pattern in reach if "*" not in pattern]),
        *(
            and_(
                length >= len(start + end),
                func.substr(SandboxRow.name, 1, len(start)) == start,
                func.substr(SandboxRow.name, length - len(end) + 1) == end,
            )
            for start, end in around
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
    """Also the deleted ones that still have labelled snapshots."""
    return list(db.scalars(select(SandboxRow)))


def ids(db: Transaction) -> set[str]:
    return set(db.scalars(select(SandboxRow.id)))


def generations(db: Transaction) -> dict[str, int]:
    return {key: generation for key, generation in db.execute(select(SandboxRow.id, SandboxRow.generation))}  # noqa: C416


def images_in_use(db: Transaction) -> set[str | None]:
    return {
        image
        for row in db.execute(select(SandboxRow.image["id"].as_string(), SandboxRow.container_image))
        for image in row
    }


def add(db: Transaction, row: SandboxRow, head: SnapshotRow | None) -> SandboxRow:
    if head:
        row.head, row.saved_at = head.id, head.created_at
        db.add(head)
    db.add(row)
    db.flush()
    db.refresh(row)
    return row


def advance(db: Transaction, /, row: SandboxRow, **values: object) -> SandboxRow:
    """The only way in which a sandbox's state changes: it fails if anyone has changed it since `row`."""
    change = _if_unchanged(row).values(generation=row.generation + 1, **values)
    changed: SandboxRow | None = db.scalar(change.returning(SandboxRow), execution_options=UNTRACKED)
    if changed:
        return changed
    raise ConflictError(
        "concurrent_change", f"Sandbox {row.name!r} changed meanwhile. Try again.", retry_after=1
    )


def set_caller(db: Transaction, name: str, caller: str) -> bool:
    """Whether it was another."""
    other = update(SandboxRow).where(SandboxRow.name == name, LIVE, SandboxRow.caller != caller)
    return bool(db.scalar(other.values(caller=caller, caller_since=now()).returning(SandboxRow.id)))


def mark_published(db: Transaction, row: SandboxRow) -> None:
    """Unless it has changed since `row`. This fails nobody's `advance`, so it needs no lock."""
    db.execute(_if_unchanged(row).values(published=True))


def _if_unchanged(row: SandboxRow) -> Update:
    return update(SandboxRow).where(SandboxRow.id == row.id, SandboxRow.generation == row.generation)


def unpublish(db: Transaction, sandbox_id: str) -> bool:
    """False if there is no such sandbox any more."""
    change = update(SandboxRow).where(SandboxRow.id == sandbox_id).returning(SandboxRow.id)
    return bool(db.scalar(change.values(published=False, generation=SandboxRow.generation + 1)))


def begin_session(
    db: Transaction, /, row: SandboxRow, session_id: str, origin: Origin, keeper: int | None, **values: object
) -> SandboxRow:
    db.add(SessionRow(id=session_id, sandbox_id=row.id, origin=origin, started_at=(began := now())))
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


def end_session(
    db: Transaction, /, row: SandboxRow, ending: dict[str, object], **values: object
) -> SandboxRow:
    """With no session open, `ending` corrects the last one: its container was lost after it crashed."""
    if session_id := row.session_id or _crashed_session(db, row):
        db.execute(update(SessionRow).where(SessionRow.id == session_id).values(ended_at=now(), **ending))
    return advance(db, row, **{"state": "stopped", "session_id": None, "session_origin": None} | values)


def _crashed_session(db: Transaction, row: SandboxRow) -> str | None:
    """The one that began at the last wake. If the clock went back, that is not the latest."""
    since = select(SessionRow.id).where(
        SessionRow.sandbox_id == row.id, SessionRow.started_at >= row.last_used_at
    )
    return db.scalar(since.order_by(SessionRow.started_at).limit(1))


def replace_session(db: Transaction, row: SandboxRow, session_id: str, end_reason: str) -> SandboxRow:
    """In the same container, with the same keeper."""
    row = end_session(db, row, {"end_reason": end_reason})
    return begin_session(db, row, session_id, "restarted", row.keeper)


def commit(
    db: Transaction, /, row: SandboxRow, snapshot: SnapshotRow, *others: SnapshotRow, **values: object
) -> SandboxRow:
    """`snapshot` becomes the head."""
    db.add_all([snapshot, *others])
    return advance(db, row, head=snapshot.id, published=False, **values)


def mark_deleted(db: Transaction, row: SandboxRow, purge: bool) -> SandboxRow:
    if purge:
        db.execute(update(SnapshotRow).where(SnapshotRow.sandbox_id == row.id).values(label=None))
    db.execute(delete(ConnectionRow).where(ConnectionRow.sandbox_id == row.id))
    gone = {"head": None, "session_id": None, "session_origin": None}
    return advance(db, row, state="deleted", published=False, secrets={}, ports={}, **gone)


def drop(db: Transaction, row: SandboxRow) -> None:
    db.execute(delete(SessionRow).where(SessionRow.sandbox_id == row.id))
    db.execute(delete(SandboxRow).where(SandboxRow.id == row.id))


def unsettled(db: Transaction) -> list[SandboxRow]:
    """All that reconciliation may have work on."""
    on_the_way = SandboxRow.state.not_in(["stopped", "deleted"])
    return list(
        db.scalars(
            select(SandboxRow).where(
                or_(SandboxRow.container.is_not(None), ~SandboxRow.published, on_the_way)
            )
        )
    )


def kept(db: Transaction) -> list[SandboxRow]:
    """Those with a clean container, most recently used first."""
    rows = select(SandboxRow).where(
        SandboxRow.container.is_not(None), SandboxRow.holds == "clean", SandboxRow.state == "stopped"
    )
    return list(db.scalars(rows.order_by(SandboxRow.saved_at.desc())))


def search(
    db: Transaction,
    reach: NamePatterns,
    prefix: str,
    part: str,
    state: str | None,
    labels: list[str],
    cursor: str | None,
    limit: int,
) -> tuple[list[SandboxRow], str | None]:
    rows = select(SandboxRow).where(SandboxRow.state == state if state else LIVE)
    if "*" not in reach:
        rows = rows.where(named(reach))
    if prefix:
        rows = rows.where(
            func.substr(SandboxRow.name, 1, len(prefix)) == prefix
        )  # SQLite's LIKE ignores case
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
    return page(
        db,
        select(SessionRow).where(SessionRow.sandbox_id == get(db, name).id),
        SessionRow.started_at,
        cursor,
        limit,
    )
