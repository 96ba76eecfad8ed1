"""Describes commands, sessions and events as items of the timeline."""

from collections.abc import Iterator
from datetime import UTC

from ...db.tables import EventRow, SessionRow
from ...models import CommandSummary, TimelineItem

ORIGINS = {
    "created": "Started in a new container",
    "restarted": "Woke in its kept container",
    "restored": "Woke from its snapshot",
}
ENDINGS = {
    "idle": "Went idle",
    "capacity": "Stopped to make room",
    "memory": "Stopped while paused, to free memory",
    "ran_while_paused": "Stopped, since it used CPU while paused",
    "rollback": "Stopped for a rollback",
    "upgrade": "Stopped for an upgrade",
    "deadline": "Stopped at its deadline",
    "drained": "Stopped, since its pod was being deleted",
    "recovered": "Stopped after a recovery",
    "crashed": "Its container died, and kept its files",
    "lost": "Its container was lost",
}
EVENTS = {
    "sandbox.paused": ("session", "Paused"),
    "sandbox.resumed": ("session", "Resumed"),
    "snapshot.failed": ("failure", "A snapshot failed"),
    "service.failing": ("failure", "A service keeps failing"),
}


def of_command(command: CommandSummary) -> TimelineItem:
    who = " with the token ".join(filter(None, (command.caller, command.token)))
    return TimelineItem(
        id=f"command.{command.id}",
        kind="command",
        at=command.started_at.replace(tzinfo=command.started_at.tzinfo or UTC),
        text=command.command,
        detail=f"by {who}" if who else None,
        command=command,
    )


def of_session(session: SessionRow) -> Iterator[TimelineItem]:
    """Yield a session's start, and its end if it has ended."""
    yield TimelineItem(
        id=f"start.{session.id}", kind="session", at=session.started_at, text=ORIGINS[session.origin]
    )
    if session.ended_at:
        since = session.lost_since
        yield TimelineItem(
            id=f"end.{session.id}",
            kind="failure" if session.end_reason in ("crashed", "lost") else "session",
            at=session.ended_at,
            text=ENDINGS.get(session.end_reason or "", "Stopped"),
            detail=f"What happened after {since:%F %T} UTC is in no snapshot." if since else None,
        )


def of_event(event: EventRow) -> TimelineItem:
    (kind, text), data = EVENTS[event.type], event.data
    detail = (
        f"{data['service']} exited with {data.get('exit_code')}." if "service" in data else data.get("error")
    )
    return TimelineItem.model_validate(
        {"id": f"event.{event.id}", "kind": kind, "at": event.at, "text": text, "detail": detail}
    )
