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
TIMEOUT = 1  # seconds, for a client that does not read


@asynccontextmanager
async def until_token_ends(
    tokens: Tokens, token_id: str, send: Send, *, explain: bool
) -> AsyncIterator[Send]:
    """Cancel the block when the token ends. Gives the `send` that the block must answer with.

    UnauthorizedError is raised if no response has begun. Otherwise the response is closed, and with
    `explain` a stream gets the error as its last event.
    """
    head: Message | None = None
    ended = False

    async def watched(message: Message) -> None:
        nonlocal head, ended
        await send(message)
        head, kind = head or message, message["type"]
        ended = kind == "websocket.close" or (kind.endswith(".body") and not message.get("more_body"))

    try:
        async with tokens.while_valid(token_id):
            yield watched
    except UnauthorizedError as error:
        if not head:
            raise
        with suppress(TimeoutError, OSError, RuntimeError):  # the client may have left
            async with asyncio.timeout(TIMEOUT):
                for message in [] if ended else _closing_messages(head, error, explain):
                    await send(message)


def _closing_messages(head: Message, error: UnauthorizedError, explain: bool) -> list[Message]:
    """Close a WebSocket or an event stream. Any other body is left unfinished, so it cannot look complete."""
    event = json.dumps({"type": "error", **problem(error).model_dump()})
    if head["type"] == "websocket.accept":
        close = {"type": "websocket.close", "code": POLICY_VIOLATION, "reason": "The token has ended."}
        return [{"type": "websocket.send", "text": event}, close] if explain else [close]
    if explain and (b"content-type", NDJSON.encode()) in head.get("headers", ()):
        return [{"type": "http.response.body", "body": f"{event}\n".encode()}]
    return []
