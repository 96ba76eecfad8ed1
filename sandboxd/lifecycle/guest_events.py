"""Storing the events that a guest reports: background commands that finished, and services that fail.

The guest numbers its events. The last stored number is saved with them, so none is stored twice.
"""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..db import Database, events, sandboxes
from ..db.database import Transaction
from ..db.tables import SessionRow
from ..errors import SandboxdError, UnavailableError
from ..guest.protocol.wire import EVENTS_AT_ONCE, MAX_HELD_EVENTS
from ..link import Link, LinkLost, parse
from ..models import Name

SECONDS_PER_EVENT = 0.02  # so that no guest can flood the database
FIRST_DELAY = 0.25  # so that a new session's first call goes first
RETRY_SECONDS = 5

ExitCode = Annotated[int, Field(ge=-1000, le=1000)]


class _CommandFinished(BaseModel, allow_inf_nan=False):
    type: Literal["command.finished"]
    id: Name
    state: Literal["finished", "interrupted"]
    exit_code: ExitCode | None
    timed_out: bool
    duration: float | None


class _ServiceFailing(BaseModel):
    type: Literal["service.failing"]
    service: Name
    exit_code: ExitCode | None


class _Event(BaseModel):
    number: int = Field(ge=1, lt=2**53)
    data: _CommandFinished | _ServiceFailing = Field(discriminator="type")


class _Batch(BaseModel):
    session: Name
    events: list[_Event] = Field(max_length=EVENTS_AT_ONCE)
    failing: list[Name] = Field(max_length=32)


async def store_as_they_come(db: Database, link: Link, sandbox_id: str, failing: list[str]) -> None:
    """Store events until the link ends. A guest that predates events refuses the call, which is ignored."""
    await asyncio.sleep(FIRST_DELAY)
    stored = 0
    with suppress(LinkLost, SandboxdError):
        while True:
            # Not `link.call`, whose timeout would close the link when there is no event for a while.
            with link.channel("read_events", stored=stored, failing=failing, wait=True) as channel:
                batch = parse(_Batch, await channel.result())
            try:
                stored, failing = await db(_store, sandbox_id, batch), batch.failing
            except UnavailableError:
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(SECONDS_PER_EVENT * (5 + len(batch.events)))


async def store_the_rest(db: Database, link: Link, sandbox_id: str) -> None:
    """Store what a sealed guest still holds. A failure here must not undo the stop."""
    stored = 0
    with suppress(LinkLost, SandboxdError):
        for _ in range(MAX_HELD_EVENTS // EVENTS_AT_ONCE):
            batch = parse(_Batch, await link.call("read_events", stored=stored, failing=[], wait=False))
            if not batch.events:
                return
            stored = await db(_store, sandbox_id, batch)


def _store(db: Transaction, sandbox_id: str, batch: _Batch) -> int:
    """Store the new events, and return the number of the last that is stored, or 0 if the session has ended.

    The first update also locks the sandbox, against a second reader of the same events.
    """
    if not (row := sandboxes.set_failing_services(db, sandbox_id, batch.session, batch.failing)):
        return 0
    session = db.get_one(SessionRow, batch.session)
    for event in batch.events:
        if event.number > session.guest_events:
            events.add(db, row, event.data.type, **event.data.model_dump(exclude={"type"}))
            session.guest_events = event.number
    return session.guest_events
