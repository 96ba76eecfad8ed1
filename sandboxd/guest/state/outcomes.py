"""Runs a call at most once, even if its link breaks and the daemon retries it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..protocol.wire import Channel, Json, Refusal
from .activity import Activity

Handler = Callable[[Channel, Json], Awaitable[Json]]

MAX_OUTCOMES = 256


class _Call(NamedTuple):
    started_at: float
    task: "asyncio.Task[Json | Refusal]"


class Outcomes:
    def __init__(self, activity: Activity) -> None:
        self.guest_id = os.urandom(8).hex()
        """The daemon retries a call only on a guest with this id, since no other knows the outcome."""
        self._activity = activity
        self._calls: dict[str, _Call] = {}
        self._forgotten_until = float("-inf")

    def at_most_once(self, handler: Handler) -> Handler:
        """Wrap a handler so that a retry with the same `call_id` gets the first attempt's outcome.

        Such a call outlives its link, so the handler must not use its channel.
        """

        async def wrapper(channel: Channel, request: Json) -> Json:
            if "call_id" not in request:
                return await handler(channel, request)
            call = self._calls.get(request["call_id"]) or self._start(handler, channel, request)
            outcome = await asyncio.shield(call.task)
            if isinstance(outcome, Refusal):
                raise Refusal(*outcome.args)
            return outcome

        return wrapper

    def _start(self, handler: Handler, channel: Channel, request: Json) -> _Call:
        """Start a call with an unknown id, unless it is a retry whose outcome may have been forgotten."""

        async def run() -> Json | Refusal:
            try:
                return await handler(channel, request)
            except Refusal as refusal:
                return Refusal(*refusal.args)  # a copy, as the traceback would keep the link in memory

        now, age = time.monotonic(), request["first_sent_ago"]
        if age is not None and now - age - 1 <= self._forgotten_until:  # a second for the time in transit
            raise Refusal("interrupted", "The link broke during the call, which may have taken effect.")
        call = self._calls[request["call_id"]] = _Call(now, self._activity.start_tracked(run()))
        if len(self._calls) > MAX_OUTCOMES:
            self._forgotten_until = self._calls.pop(next(iter(self._calls))).started_at
        return call
