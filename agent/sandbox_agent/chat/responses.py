"""Builds the responses: JSON, and server-sent events."""

import json
from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from .runs import DONE, LiveRun

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def json_response(body: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(json.dumps(body), status, HEADERS, media_type)


def event_stream_response(run: LiveRun, *, whole_turn: bool) -> Response:
    """Stream a run's chunks as server-sent events. An empty batch becomes a keep-alive comment."""

    async def lines() -> AsyncIterator[str]:
        async for batch in run.follow(whole_turn=whole_turn):
            payloads = ["[DONE]" if chunk is DONE else json.dumps(chunk) for chunk in batch]
            yield "".join(f"data: {payload}\n\n" for payload in payloads) or ":\n\n"

    headers = HEADERS | {"x-vercel-ai-ui-message-stream": "v1", "x-accel-buffering": "no"}
    return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")
