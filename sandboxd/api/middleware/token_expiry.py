"""Ending a call, a stream or a WebSocket whose token expires or is revoked."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.types import Message, Send

from ...access import Tokens
from ...errors import UnauthorizedError
from ..problems import problem
from ..streaming import NDJSON

POLICY_VIOLATION = 1008
TIMEOUT = 1  # with a client that takes nothing


@asynccontextmanager
async def while_good(tokens: Tokens, token_id: str, send: Send, *, ours: bool) -> AsyncIterator[Send]:
    """Gives the `send` to answer with. Raises only if no answer has begun.

    A stream that is `ours`, and not a preview's, gets the reason as its last event.
    """
    head: Message | None = None
    ended = False

    async def watched(message: Message) -> None:
        nonlocal head, ended
        await send(message)
        head, kind = head or message, message["type"]
        ended = kind == "websocket.close" or (kind.endswith(".body") and not message.get("more_body"))

    try:
        async with tokens.lasting(token_id):
            yield watched
    except UnauthorizedError as error:
        if not head:
            raise
        with suppress(TimeoutError, OSError, RuntimeError):  # the client may have left
            async with asyncio.timeout(TIMEOUT):
                for message in [] if ended else _farewell(head, error, ours):
                    await send(message)


def _farewell(head: Message, error: UnauthorizedError, ours: bool) -> list[Message]:
    """Any other body is left without an end, so that it cannot pass for whole."""
    event = json.dumps({"type": "error", **problem(error).model_dump()})
    if head["type"] == "websocket.accept":
        close = {"type": "websocket.close", "code": POLICY_VIOLATION, "reason": "The token has ended."}
        return [{"type": "websocket.send", "text": event}, close] if ours else [close]
    if ours and (b"content-type", NDJSON.encode()) in head.get("headers", ()):
        return [{"type": "http.response.body", "body": f"{event}\n".encode()}]
    return []
