"""Streamed replies."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from ..errors import SandboxdError
from ..guest.wire import LinkLost
from .problems import problem

log = logging.getLogger(__name__)

NDJSON = "application/x-ndjson"
# The bytes are a sandbox's, and the origin is the console's.
NEVER_A_PAGE = {
    "x-content-type-options": "nosniff",
    "content-disposition": "attachment",
    "content-security-policy": "sandbox; default-src 'none'",
}


class Streamed(Response):
    """Starts the reply only with the first part, so that an early failure gets its own status.

    The parts are closed as soon as the client goes away, even while they have nothing to say.
    """

    def __init__(self, parts: AsyncGenerator[bytes, None], media_type: str) -> None:
        self._parts = parts
        self.status_code = 200
        self.background = None
        self.init_headers({"content-type": media_type} | NEVER_A_PAGE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        sending, gone = asyncio.create_task(self._send(send)), asyncio.create_task(disconnect())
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
        except (SandboxdError, LinkLost) as error:
            log.warning("A reply broke off: %s", error)  # the client sees a body with no end
        else:
            await send({"type": "http.response.body"})


def ndjson(events: AsyncGenerator[BaseModel | None, None]) -> Streamed:
    """A failure after the first event becomes the last line. None starts the reply, and says nothing."""

    async def lines() -> AsyncGenerator[bytes, None]:
        started = False
        try:
            async with aclosing(events):
                async for event in events:
                    started = True
                    yield event.model_dump_json().encode() + b"\n" if event else b""
        except (SandboxdError, LinkLost) as error:
            if not started:
                raise
            yield json.dumps({"type": "error", **problem(error).model_dump()}).encode() + b"\n"

    return Streamed(lines(), NDJSON)
