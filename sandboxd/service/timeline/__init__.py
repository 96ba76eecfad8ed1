"""A sandbox's timeline: its turns, snapshots, commands, sessions and failures in one list, newest first.

Reading it neither wakes the sandbox nor resets its idle timer.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge

from ...db import events, sandboxes, sessions, snapshots
from ...db.paging import invalid_cursor
from ...errors import SandboxdError
from ...link import LinkLost
from ...models import Page, TimelineItem
from ...snapshots.trees import Trees
from .. import commands
from ..caller import Caller
from ..paging import Cursor, first_page
from . import items
from .spans import Span, spans

Position = tuple[int, str]
"""An item's time in microseconds, and its id."""

END: Position = (2**63 - 1, "")
COMMAND_BATCHES = (100, 1000)  # how many of the latest commands to look at, first and at most
GUEST_TIMEOUT = 3


async def read(caller: Caller, name: str, cursor: Cursor, limit: int) -> Page[TimelineItem]:
    ctx, before = caller.authorize_read(name), _parse(cursor)
    row = await ctx.db(sandboxes.get, name)
    wanted = events.Filter(list(items.EVENTS), name, sandbox_id=row.id)
    ran, saved, runs, happened = await asyncio.gather(
        _commands(caller, name, before, limit),
        ctx.db(snapshots.of_sandbox, row.id),
        ctx.db(sessions.of_sandbox, row.id),
        # An event's id is its time, or a little more. Fetch generously, and let `_position` decide.
        ctx.db(events.between, wanted, 0, min(END[0], before[0] + 10**6), 2 * limit + 100, newest_first=True),
    )

    def changes(found: list[Span]) -> Iterator[TimelineItem]:
        """Compare the spans only as the page reaches them."""
        trees = Trees(ctx.repository)
        for span in found:
            if (_microseconds(span.at.timestamp()), span.id) < before and (item := span.describe(trees)):
                yield item

    def page() -> Page[TimelineItem]:
        others = [
            *ran,
            *map(items.of_event, happened),
            *(item for run in runs for item in items.of_session(run)),
        ]
        older = sorted((item for item in others if _position(item) < before), key=_position, reverse=True)
        everything = merge(older, changes(spans(saved)), key=_position, reverse=True)
        return first_page(everything, lambda item: "{}-{}".format(*_position(item)), limit)

    return await ctx.repository.threads(page)


def _position(item: TimelineItem) -> Position:
    return _microseconds(item.at.timestamp()), item.id


def _microseconds(seconds: float) -> int:
    return round(seconds * 10**6)


def _parse(cursor: Cursor) -> Position:
    time, _, item_id = (cursor or "").partition("-")
    if cursor and not (time.isascii() and time.isdecimal() and len(time) < 19):
        raise invalid_cursor()
    return (int(time), item_id) if cursor else END


async def _commands(caller: Caller, name: str, before: Position, limit: int) -> list[TimelineItem]:
    """List enough commands to fill a page. If the guest does not answer, the timeline goes without them."""
    found: list[TimelineItem] = []
    with suppress(SandboxdError, LinkLost, TimeoutError):
        for count in COMMAND_BATCHES:
            search = commands.search(caller, name, None, count, wake=False, state=None, background=None)
            page = await asyncio.wait_for(search, GUEST_TIMEOUT)
            found = [items.of_command(command) for command in page.items if not command.internal]
            if not page.next_cursor or sum(_position(item) < before for item in found) > limit:
                break
    return found
