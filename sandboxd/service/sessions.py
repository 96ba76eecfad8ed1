"""Finding sessions, for callers that address a session and not a sandbox's name."""

from collections.abc import Sequence
from typing import NamedTuple

from ..db import sandboxes, sessions
from ..db.database import Transaction
from ..db.tables import SandboxRow, SessionRow, now
from ..errors import NotFoundError
from ..lifecycle import Context
from ..models import Preview, SandboxInfo, SessionInfo, SnapshotInfo
from ..network.previews import PreviewOrigin
from .caller import Caller
from .paging import Cursor
from .sandboxes import describe


class SessionView(NamedTuple):
    """A session, with the sandbox as it is now."""

    sandbox: SandboxInfo
    session: SessionInfo
    """A sandbox that has never run has a stand-in with the sandbox's id, which ended as it began."""
    cwd: str
    """The directory in which commands start."""
    public_ports: list[Preview]

    @property
    def is_open(self) -> bool:
        return bool(self.sandbox.session and self.sandbox.session.id == self.session.id)

    def ended(self) -> "SessionView":
        """Return the view as it is once the sandbox has been deleted, and can no longer be read."""
        sandbox = self.sandbox.model_copy(update={"state": "stopped", "session": None})
        session = self.session.model_copy(update={"ended_at": self.session.ended_at or now()})
        return self._replace(sandbox=sandbox, session=session, public_ports=[])


async def get(caller: Caller, session_id: str) -> SessionView:
    """Find a session. For a token that does not cover its sandbox, it does not exist."""
    ctx, _ = caller.authorize_search()
    session, row = await ctx.db(sessions.find, session_id)
    if not (row and caller.grant.covers(row.name)):
        raise NotFoundError("session_not_found", f"There is no session with the id {session_id!r}.")
    return _view(ctx, row, session)


async def get_latest(caller: Caller, name: str) -> SessionView:
    """Return a sandbox's open session, or else its last."""

    def read(db: Transaction) -> tuple[SandboxRow, SessionRow | None]:
        row = sandboxes.get(db, name)
        return row, sessions.latest(db, [row]).get(row.id)

    ctx = caller.authorize_read(name)
    return _view(ctx, *await ctx.db(read))


async def latest_of(caller: Caller, items: Sequence[SandboxInfo]) -> list[SessionView]:
    """Do `get_latest` for the results of a search. Sandboxes that have been deleted since are left out."""

    def read(db: Transaction) -> list[tuple[SandboxRow, SessionRow | None]]:
        rows = sandboxes.by_ids(db, ids)
        latest = sessions.latest(db, rows.values())
        return [(rows[key], latest.get(key)) for key in ids if key in rows]

    ctx, _ = caller.authorize_search()
    ids = [info.id for info in items if caller.grant.covers(info.name)]
    return [_view(ctx, row, session) for row, session in await ctx.db(read)]


async def search(
    caller: Caller, name: str | None, cursor: Cursor, limit: int, *, ascending: bool
) -> tuple[list[SessionView], Cursor]:
    """List the sessions of one sandbox, or of all that the token covers. Also returns the next cursor."""
    ctx, patterns = caller.authorize_search()
    if name:
        caller.authorize_read(name)
    found, next_cursor = await ctx.db(sessions.search, patterns, name, cursor, limit, ascending=ascending)
    rows = await ctx.db(sandboxes.by_ids, {session.sandbox_id for session in found})
    return [_view(ctx, rows[each.sandbox_id], each) for each in found if each.sandbox_id in rows], next_cursor


async def sources_of(caller: Caller, items: Sequence[SnapshotInfo]) -> dict[str, str | None]:
    """Return, by snapshot id, the session whose files a snapshot has. A fork's first snapshot has none."""
    ctx, _ = caller.authorize_search()
    covered = [info.id for info in items if caller.grant.covers(info.sandbox)]
    return await ctx.db(sessions.before_snapshots, covered)


def _view(ctx: Context, row: SandboxRow, session: SessionRow | None) -> SessionView:
    at = row.created_at
    session = session or SessionRow(id=row.id, origin="created", started_at=at, ended_at=at)
    ports = [(int(port), how) for port, how in row.ports.items() if how["public"] and int(port)]
    previews = [ctx.gateway.previews.describe(PreviewOrigin(row.id, port), how) for port, how in ports]
    info = SessionInfo.model_validate(session, from_attributes=True)
    return SessionView(describe(ctx, row), info, row.image["cwd"], previews)
