"""Queries on sessions."""

from collections.abc import Collection

from sqlalchemy import ScalarSelect, SQLColumnExpression, select

from . import sandboxes
from .database import Transaction
from .names import NamePatterns, name_matches
from .paging import page
from .sandboxes import LIVE
from .tables import SandboxRow, SessionRow, SnapshotRow


def find(db: Transaction, session_id: str) -> tuple[SessionRow | None, SandboxRow | None]:
    """Return a session and its sandbox. For a sandbox's id, return only that sandbox."""
    session = db.get(SessionRow, session_id)
    return session, db.scalar(
        select(SandboxRow).filter_by(id=session.sandbox_id if session else session_id).where(LIVE)
    )


def search(
    db: Transaction,
    patterns: NamePatterns,
    name: str | None,
    cursor: str | None,
    limit: int,
    *,
    ascending: bool = False,
) -> tuple[list[SessionRow], str | None]:
    """Return a page of the sessions of one sandbox, or of all whose names match."""
    if name:
        rows = select(SessionRow).filter_by(sandbox_id=sandboxes.get(db, name).id)
    else:
        covered = select(SandboxRow.id).where(LIVE, name_matches(SandboxRow.name, patterns))
        rows = select(SessionRow).where(SessionRow.sandbox_id.in_(covered))
    return page(db, rows, SessionRow.started_at, cursor, limit, ascending=ascending)


def latest(db: Transaction, rows: Collection[SandboxRow]) -> dict[str, SessionRow]:
    """Return each sandbox's open session, or else its last, by the sandbox's id."""
    stopped = [row.id for row in rows if not row.session_id]
    last = (
        db.scalars(select(_last_session(SandboxRow.id)).where(SandboxRow.id.in_(stopped))) if stopped else ()
    )
    ids = [key for key in (*last, *(row.session_id for row in rows)) if key]
    return {row.sandbox_id: row for row in db.scalars(select(SessionRow).where(SessionRow.id.in_(ids)))}


def before_snapshots(db: Transaction, snapshot_ids: Collection[str]) -> dict[str, str | None]:
    """Return, for each snapshot, the id of its sandbox's last session that began before it."""
    session = _last_session(SnapshotRow.sandbox_id, SessionRow.started_at <= SnapshotRow.created_at)
    found = db.execute(select(SnapshotRow.id, session).where(SnapshotRow.id.in_(snapshot_ids)))
    return {snapshot_id: session_id for snapshot_id, session_id in found}  # noqa: C416


def _last_session(
    sandbox_id: SQLColumnExpression[str], *conditions: SQLColumnExpression[bool]
) -> ScalarSelect[str]:
    own = select(SessionRow.id).where(SessionRow.sandbox_id == sandbox_id, *conditions)
    return own.order_by(SessionRow.started_at.desc()).limit(1).scalar_subquery()


def of_sandbox(db: Transaction, sandbox_id: str) -> list[SessionRow]:
    return list(db.scalars(select(SessionRow).filter_by(sandbox_id=sandbox_id)))
