"""Builds the responses: JSON, server-sent events, and problem documents like the daemon's."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from sandboxd import SandboxdError, UnauthorizedError

from .. import errors
from .runs import DONE, LiveRun

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    errors.ConversationNotFoundError: (404, "conversation_not_found"),
    errors.ConversationBusyError: (409, "conversation_busy"),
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
