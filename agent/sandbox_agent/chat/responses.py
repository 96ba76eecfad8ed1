"""Builds the responses: JSON, server-sent events, and problem documents like the daemon's."""

import json
import mimetypes
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from sandboxd import SandboxdError, UnauthorizedError

from .. import errors
from .runs import DONE, LiveRun

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
OCTET_STREAM = "application/octet-stream"
STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    errors.ConversationNotFoundError: (404, "conversation_not_found"),
    errors.ConversationBusyError: (409, "conversation_busy"),
    errors.NoTurnError: (409, "no_turn"),
    errors.SandboxUsedError: (409, "sandbox_used"),
    errors.StorageError: (503, "storage_error"),
}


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


async def file_response(name: str, parts: AsyncGenerator[bytes, None]) -> Response:
    """Send a sandbox's file as a download that an `img` can show, but that no browser runs as our origin."""
    first = await anext(parts, b"")  # so that an error comes before the headers

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(parts):
            yield first
            async for part in parts:
                yield part

    name = posixpath.basename(name)
    guess, encoding = mimetypes.guess_type(f"/{name}")
    headers = HEADERS | {
        "content-type": guess if guess and guess.startswith("image/") and not encoding else OCTET_STREAM,
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, errors='replace')}",
        "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
        "cross-origin-resource-policy": "same-site",
    }
    return StreamingResponse(body(), headers=headers)


class NotSignedInError(UnauthorizedError):
    """The visitor's token is missing or wrong. Any other UnauthorizedError concerns the server's token."""


class ProblemRoute(APIRoute):
    """A route that handles its own errors, because the app's exception handlers are not ours to set."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except (errors.AgentError, SandboxdError, ValidationError) as error:
                return problem(error)

        return handle_or_explain


def problem(error: Exception) -> Response:
    status, code = STATUS_AND_CODE.get(type(error), (422, "invalid_request"))
    if isinstance(error, SandboxdError):
        status, code = error.status, error.code
    if status == 401 and not isinstance(error, NotSignedInError):
        # The daemon refused our token, which signing in again would not fix.
        status, code = 502, "daemon_refused"
    detail = f"{errors.summarize_errors(error)}." if isinstance(error, ValidationError) else str(error)
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    response = json_response(body, status, "application/problem+json")
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
