"""Responses that take long: streams of bytes or events, and waits that end when the client disconnects."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import Request, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from .problems import EXPECTED_ERRORS, problem

log = logging.getLogger(__name__)

NDJSON = "application/x-ndjson"
QUICK_SECONDS = 1  # most calls end sooner, and so avoid the cost of watching for a disconnect
PING_SECONDS = 15
# The first line commits us to status 200, so the first ping is late. Node waits 300 s for the headers.
FIRST_PING_SECONDS = 240
MUST_BE_READ = "sandboxd.must_be_read"  # a key in the ASGI scope, for `middleware/http_limits.py`
# A browser must never render a sandbox's bytes, because they come from the console's origin.
DOWNLOAD_HEADERS = {
    "x-content-type-options": "nosniff",
    "content-disposition": "attachment",
    "content-security-policy": "sandbox; default-src 'none'",
}


class Streamed(Response):
    """A streaming response that starts only with its first part, so an early error gets its own status.

    The generator is closed as soon as the client disconnects, even while it is waiting.
    """

    def __init__(self, parts: AsyncGenerator[bytes, None], media_type: str) -> None:
        self._parts = parts
        self.status_code = 200
        self.background = None
        self.init_headers({"content-type": media_type} | DOWNLOAD_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending, gone = asyncio.create_task(self._send(send)), asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([sending, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            sending.cancel()
            await asyncio.wait([sending])
            await self._parts.aclose()
        if not sending.cancelled():
            sending.result()

    async def _send(self, send: Send) -> None:
        first = await anext(self._parts, b"")
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        try:
            async for part in self._parts:
                await send({"type": "http.response.body", "body": part, "more_body": True})
        except EXPECTED_ERRORS as error:
            log.warning("A reply broke off: %s", error)  # the client sees a body with no end
        else:
            await send({"type": "http.response.body"})


class StoreDownload(Streamed):
    """A download from the store.

    It holds the daemon's memory, so it is cut off if the client stops reading.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[MUST_BE_READ] = True
        await super().__call__(scope, receive, send)


class KeptAlive(Streamed):
    """A stream that sends `ping` whenever it has been silent for a while."""

    def __init__(
        self, parts: AsyncGenerator[bytes, None], media_type: str, ping: bytes, first_ping_after: float
    ) -> None:
        super().__init__(parts, media_type)
        self._ping_message, self.started = ping, False
        self._writing = asyncio.Lock()
        self._ping_at = time.monotonic() + first_ping_after

    def last_part(self, error: Exception) -> bytes:
        """Return the part that reports an expected error, or raise it."""
        raise error

    async def _send(self, send: Send) -> None:
        pinging = asyncio.create_task(self._ping(send))
        try:
            async for part in self._parts:
                await self._write(send, part)
        except EXPECTED_ERRORS as error:
            await self._write(send, self.last_part(error))
        finally:
            pinging.cancel()
        await self._write(send, b"", more=False)

    async def _ping(self, send: Send) -> None:
        while True:
            await asyncio.sleep(min(PING_SECONDS, self._ping_at - time.monotonic()))
            if time.monotonic() >= self._ping_at:
                await self._write(send, self._ping_message)

    async def _write(self, send: Send, body: bytes, *, more: bool = True) -> None:
        async with self._writing:
            if not self.started:
                self.started = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": body, "more_body": more})
            self._ping_at = time.monotonic() + PING_SECONDS


class _Lines(KeptAlive):
    """An NDJSON response. An error after the first line becomes the last line."""

    def __init__(self, parts: AsyncGenerator[bytes, None]) -> None:
        super().__init__(parts, NDJSON, _line({"type": "ping"}), FIRST_PING_SECONDS)

    def last_part(self, error: Exception) -> bytes:
        if not self.started:
            raise error
        return _line({"type": "error", **problem(error).model_dump()})


def ndjson(events: AsyncGenerator[BaseModel | None, None]) -> Streamed:
    """Stream each event as a line of JSON. An event that is None starts the response without a line."""

    async def lines() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            async for event in events:
                yield event.model_dump_json().encode() + b"\n" if event else b""

    return _Lines(lines())


def accepts_ndjson(request: Request) -> bool:
    return NDJSON in request.headers.get("accept", "")


async def stream_or_last(request: Request, events: AsyncGenerator[BaseModel, None]) -> Response:
    """Stream the events if the client accepts NDJSON, or else answer with the last alone.

    The first event is awaited here, so the generator may read the request's body until then.
    """
    last = await anext(events)

    async def all_events() -> AsyncGenerator[BaseModel, None]:
        async with aclosing(events):
            yield last
            async for event in events:
                yield event

    if accepts_ndjson(request):
        return ndjson(all_events())
    async with aclosing(events), while_connected(request):
        async for event in events:
            last = event
    return Response(last.model_dump_json(), media_type="application/json")


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the client disconnects. The request's body must have been read.

    This matters because a call in progress keeps the sandbox awake.
    """
    watching: list[asyncio.Task[None]] = []

    async def watch() -> None:
        await _disconnect(request.receive)
        deadline.reschedule(0)

    timer = asyncio.get_running_loop().call_later(
        QUICK_SECONDS, lambda: watching.append(asyncio.create_task(watch()))
    )
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError as error:
        if deadline.expired():
            raise ClientDisconnect from error
        raise
    finally:
        timer.cancel()
        for task in watching:
            task.cancel()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _line(event: dict[str, object]) -> bytes:
    return json.dumps(event).encode() + b"\n"
