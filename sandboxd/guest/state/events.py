"""Events that only the guest sees. Each is held until a daemon confirms that it has stored it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count, islice

from ..protocol.wire import EVENTS_AT_ONCE, MAX_HELD_EVENTS, Channel, Json
from .defaults import Defaults

RECHECK_SECONDS = 2  # how soon a failing service is seen to have become stable


class Events:
    def __init__(self, defaults: Defaults) -> None:
        self.failing_services: Callable[[], list[str]] = list
        self._defaults = defaults
        self._held: deque[Json] = deque(maxlen=MAX_HELD_EVENTS)
        self._numbers = count(1)
        self._added = asyncio.Event()

    def add(self, kind: str, **data: object) -> None:
        self._held.append({"number": next(self._numbers), "data": {"type": kind, **data}})
        self._added.set()

    async def read(self, channel: Channel, request: Json) -> Json:
        """Forget the events up to the number `stored`, and return the next ones with the failing services.

        With `wait`, this waits for an event, or until the failing services are no longer those in `failing`.
        """
        while self._held and self._held[0]["number"] <= request["stored"]:
            self._held.popleft()
        while request["wait"] and not self._held and self.failing_services() == request["failing"]:
            self._added.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._added.wait(), RECHECK_SECONDS if request["failing"] else None)
        events = list(islice(self._held, EVENTS_AT_ONCE))
        return {"session": self._defaults.session, "events": events, "failing": self.failing_services()}
