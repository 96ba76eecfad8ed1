"""Bodies on the wire."""

import json
from collections.abc import AsyncIterator

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from sandboxd import InvalidRequestError, TooLargeError

from .runs import DONE, LiveRun

MAX_BODY = 32 << 20
HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def json_response(body: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(json.dumps(body), status, HEADERS, media_type)


def event_stream_response(run: LiveRun, *, whole_turn: bool) -> Response:
    async def lines() -> AsyncIterator[str]:
        async for batch in run.follow(whole_turn=whole_turn):
            yield (
                "".join(f"data: {'[DONE]' if chunk is DONE else json.dumps(chunk)}\n\n" for chunk in batch)
                or ":\n\n"
            )

    headers = HEADERS | {"x-vercel-ai-ui-message-stream": "v1", "x-accel-buffering": "no"}
    return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")


async def read_body(request: Request) -> bytes:
    """A form on another site cannot claim to be JSON, which protects an app that signs in by cookie."""
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise InvalidRequestError(
            "invalid_request", "Send a JSON body, with `Content-Type: application/json`."
        )
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_BODY:
            raise TooLargeError(
                "body_too_large", f"A body may have {MAX_BODY >> 20} MiB. Send only the new message."
            )
    return bytes(body) or b"{}"
