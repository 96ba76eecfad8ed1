"""Errors as problem documents, like the daemon's, in an app whose handlers are not ours."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError

from sandboxd import SandboxdError, UnauthorizedError

from ..errors import (
    AgentError,
    ConversationBusyError,
    ConversationNotFoundError,
    SandboxUsedError,
    StorageError,
    summarize_errors,
)
from .responses import json_response

STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    ConversationNotFoundError: (404, "conversation_not_found"),
    ConversationBusyError: (409, "conversation_busy"),
    SandboxUsedError: (409, "sandbox_used"),
    StorageError: (503, "storage_error"),
}


class NotSignedInError(UnauthorizedError):
    """The caller's token is at fault. Any other UnauthorizedError is about the server's own."""


class ProblemRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except (AgentError, SandboxdError, ValidationError) as error:
                return problem(error)

        return handle_or_explain


def problem(error: Exception) -> Response:
    status, code = STATUS_AND_CODE.get(type(error), (422, "invalid_request"))
    if isinstance(error, SandboxdError):
        status, code = error.status, error.code
    if status == 401 and not isinstance(error, NotSignedInError):
        # The daemon refused our token, which signing in again would not mend.
        status, code = 502, "daemon_refused"
    detail = f"{summarize_errors(error)}." if isinstance(error, ValidationError) else str(error)
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    response = json_response(body, status, "application/problem+json")
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
