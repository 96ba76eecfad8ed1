"""Every state of a sandbox, and every legal transition. No other module changes a sandbox's state.

A state is stored in two columns. `state` is what the API shows. `container_state` says what the files in the
sandbox's container are worth, and so what may be done with that container after a crash:

- restoring: they are incomplete. Never save them.
- dirty: they may be newer than the head snapshot. Never remove the container.
- clean: they equal the snapshot `clean_snapshot`. The container is only a cache.
- removing: the container is being removed. Never start it.

A container is recorded before it is created, and marked before it is removed. Each transition is a query, so
it runs as `row = await ctx.db(states.begin_stop, row)`. docs/architecture.md has the diagram.
"""

import functools
import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import Enum, unique
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import delete, select, update

from ..db import events, token_caps
from ..db.database import Transaction
from ..db.sandboxes import compare_and_set
from ..db.tables import ConnectionRow, SandboxRow, SessionRow, SnapshotRow, now
from ..errors import ServerError
from ..models import Origin
from . import deadlines, endings

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[Transaction, SandboxRow, P], T]
Values = dict[str, object]

UNCHANGED = "unchanged"


@unique
class State(Enum):
    """The value of each state is its `state` and `container_state` columns."""

    STOPPED = ("stopped", None)
    """There is no container. The files are in the head snapshot, or else in the image."""
    RESTORING = ("starting", "restoring")
    """A new container is being started, and filled from the head."""
    RESTARTING = ("starting", "clean")
    """The kept container is being started again."""
    RUNNING = ("running", "dirty")
    """A session is open. It accepts calls, unless a stop has just sealed the guest."""
    PAUSED = ("paused", "dirty")
    """The session is open, but its processes are frozen. The API shows it as `running`."""
    SAVING = ("stopping", "dirty")
    """The guest is sealed, its processes have ended, and the last snapshot is being taken."""
    EXITING = ("stopping", "clean")
    """The last snapshot is durable and the session has ended, but the container may still run."""
    KEPT = ("stopped", "clean")
    """The stopped container is kept, to make the next wake quick."""
    CRASHED = ("stopped", "dirty")
    """The container stopped by itself with unsaved files. It must be started again to save them."""
    REMOVING = (UNCHANGED, "removing")
    """The container is being removed."""
    DELETED = ("deleted", UNCHANGED)
    """The name is free. The row stays until the container and the labelled snapshots are gone."""


class Transition(NamedTuple):
    sources: tuple[State, ...]
    target: State


TRANSITIONS: dict[str, Transition] = {}


class IllegalTransitionError(ServerError):
    """A bug in sandboxd asked for a transition that the sandbox's state does not allow."""


def state_of(row: SandboxRow) -> State:
    if row.state == "deleted":
        return State.DELETED
    try:
        return State((row.state, row.container_state))
    except ValueError:
        # Version 0.1 marked a removal as "restoring", and could leave a "running" row without a container.
        if row.container_state in ("removing", "restoring", None):
            return State.REMOVING
        raise


def transition(*sources: State, to: State) -> Callable[[Query[P, Values]], Query[P, SandboxRow]]:
    """Declare a transition. The decorated function returns the other columns that change with the state."""

    def declare(changes: Query[P, Values]) -> Query[P, SandboxRow]:
        TRANSITIONS[changes.__name__] = Transition(sources, to)
        columns = zip(("state", "container_state"), to.value, strict=True)
        target = {column: value for column, value in columns if value != UNCHANGED}

        @functools.wraps(changes)
        def move(db: Transaction, row: SandboxRow, /, *args: P.args, **kwargs: P.kwargs) -> SandboxRow:
            if (state := state_of(row)) not in sources:
                detail = f"{row.name!r} is in the state {state.name}, where {changes.__name__} is illegal."
                log.error("%s", detail)  # here, because clean-up code suppresses errors
                raise IllegalTransitionError("internal_error", detail)
            return compare_and_set(db, row, changes(db, row, *args, **kwargs) | target)

        return move

    return declare


@transition(State.STOPPED, to=State.RESTORING)
def begin_restore(db: Transaction, row: SandboxRow, /, **container: object) -> Values:
    """Record a container before it is created, so that a crash cannot leave an unknown container behind."""
    token_caps.check_running(db, row)
    return container


@transition(State.KEPT, to=State.RESTARTING)
def begin_restart(db: Transaction, row: SandboxRow, only_to_save: bool = False) -> Values:
    if not only_to_save:
        token_caps.check_running(db, row)
    return {}


@transition(State.RESTORING, State.RESTARTING, State.CRASHED, to=State.RUNNING)
def begin_session(
    db: Transaction, row: SandboxRow, /, session_id: str, origin: Origin, **values: object
) -> Values:
    began = now()
    return _open_session(db, row, session_id, origin, began) | deadlines.at_wake(row, began) | values


@transition(State.RUNNING, to=State.PAUSED)
def pause(db: Transaction, row: SandboxRow, seconds: float) -> Values:
    events.add(db, row, "sandbox.paused", session=row.session_id)
    return {"paused_at": now(), "paused_until": now() + timedelta(seconds=seconds)} | deadlines.at_rest(row)


@transition(State.PAUSED, to=State.RUNNING)
def resume(db: Transaction, row: SandboxRow) -> Values:
    token_caps.check_running(db, row)
    events.add(db, row, "sandbox.resumed", session=row.session_id)
    return deadlines.at_wake(row, now())


@transition(State.RUNNING, State.PAUSED, State.SAVING, to=State.SAVING)
def begin_stop(db: Transaction, row: SandboxRow) -> Values:
    return deadlines.at_rest(row)


@transition(State.SAVING, to=State.RUNNING)
def cancel_stop(db: Transaction, row: SandboxRow) -> Values:
    """Continue the same session after a stop that failed."""
    return {}


@transition(State.RUNNING, State.PAUSED, State.SAVING, to=State.RUNNING)
def replace_session(db: Transaction, row: SandboxRow, session_id: str, end_reason: str) -> Values:
    """Begin a new session in the same container, after a failed stop has ended the processes.

    Its origin is `restarted`, as for any session that finds its files in place.
    """
    closed = _close_session(db, row, end_reason=end_reason) | {"ending": endings.ended_now(end_reason)}
    # It is the same guest, so its events keep their numbers.
    stored = db.scalar(select(SessionRow.guest_events).filter_by(id=row.session_id))
    return closed | _open_session(db, row, session_id, "restarted", now(), stored or 0)


@transition(State.SAVING, to=State.EXITING)
def end_session(db: Transaction, row: SandboxRow, /, summary: Values, **values: object) -> Values:
    """Declare the container clean. The caller has just saved the sealed container as the head."""
    return _close_session(db, row, **summary) | {"clean_snapshot": row.head} | values


@transition(State.EXITING, State.RESTARTING, to=State.KEPT)
def keep_container(db: Transaction, row: SandboxRow) -> Values:
    return {}


@transition(State.RUNNING, State.PAUSED, State.SAVING, to=State.CRASHED)
def record_crash(db: Transaction, row: SandboxRow) -> Values:
    return _close_session(db, row, end_reason="crashed") | {"ending": endings.ended_now("crashed")}


@transition(State.RUNNING, State.PAUSED, State.SAVING, State.CRASHED, to=State.REMOVING)
def record_loss(db: Transaction, row: SandboxRow) -> Values:
    """Give up a dirty container that is gone or cannot be trusted. The session records what was lost.

    Its last use is lost with it, and so counts as now.
    """
    since = row.unsaved_since
    events.add(db, row, "sandbox.lost", since=since and since.isoformat(), snapshot=row.head)
    closed = _close_session(db, row, end_reason="lost", lost_since=since) | {"last_used_at": now()}
    return closed | {"state": "stopped", "save_error": None, "ending": endings.ended_now("lost")}


@transition(State.RESTORING, State.RESTARTING, State.EXITING, State.KEPT, to=State.REMOVING)
def begin_removal(db: Transaction, row: SandboxRow) -> Values:
    """Permit removing the container. No dirty state is a source, so unsaved files are never removed."""
    return {}


@transition(State.REMOVING, to=State.STOPPED)
def finish_removal(db: Transaction, row: SandboxRow) -> Values:
    return _NO_CONTAINER


@transition(*(state for state in State if state is not State.DELETED), to=State.DELETED)
def begin_deletion(db: Transaction, row: SandboxRow, purge: bool, reason: str = "requested") -> Values:
    """Free the name. With `purge` the snapshots lose their labels, so that all of them are deleted."""
    events.add(db, row, "sandbox.deleted", reason=reason)
    if purge:
        db.execute(update(SnapshotRow).where(SnapshotRow.sandbox_id == row.id).values(label=None))
    db.execute(delete(ConnectionRow).where(ConnectionRow.sandbox_id == row.id))
    return _NO_SESSION | {"head": None, "published": False, "secrets": {}, "ports": {}}


@transition(State.DELETED, to=State.DELETED)
def finish_deletion(db: Transaction, row: SandboxRow) -> Values:
    """Note that only the labelled snapshots of a deleted sandbox are left."""
    return _NO_CONTAINER | {"container_state": None, "published": True}


_NO_SESSION: Values = {"session_id": None, "session_origin": None, "failing_services": []}
_CONTAINER_COLUMNS = ("container", "container_image", "engine", "sync_token", "clean_snapshot")
_NO_CONTAINER: Values = {**dict.fromkeys(_CONTAINER_COLUMNS), "kept_bytes": 0}


def _open_session(
    db: Transaction, row: SandboxRow, session_id: str, origin: Origin, began: datetime, guest_events: int = 0
) -> Values:
    db.add(
        SessionRow(
            id=session_id, sandbox_id=row.id, origin=origin, started_at=began, guest_events=guest_events
        )
    )
    events.add(db, row, "sandbox.started", session=session_id, origin=origin)
    since = row.unsaved_since if row.container_state == "dirty" else began
    return {"session_id": session_id, "session_origin": origin, "unsaved_since": since, "last_used_at": began}


def _close_session(db: Transaction, row: SandboxRow, /, **ending: object) -> Values:
    """End the open session. After a crash none is open, and the record of the crashed one is corrected.

    The crashed session is the first since the last wake. If the clock went back, it is not the latest.
    """
    own = select(SessionRow.id).filter_by(sandbox_id=row.id).order_by(SessionRow.started_at)
    first_since_wake = own.where(SessionRow.started_at >= row.last_used_at).limit(1)
    if session_id := row.session_id or db.scalar(first_since_wake):
        db.execute(update(SessionRow).where(SessionRow.id == session_id).values(ended_at=now(), **ending))
    if row.session_id:
        events.add(db, row, "sandbox.stopped", session=row.session_id, reason=ending.get("end_reason"))
    return _NO_SESSION
