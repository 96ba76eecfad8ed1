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
    faults,
)
from .responses import as_json

KNOWN: dict[type[Exception], tuple[int, str]] = {
    ConversationNotFoundError: (404, "conversation_not_found"),
    ConversationBusyError: (409, "conversation_busy"),
    SandboxUsedError: (409, "sandbox_used"),
    StorageError: (503, "storage_error"),
}


class NotSignedInError(UnauthorizedError):
    """The caller's token is at fault. Any other UnauthorizedError is about the server's own."""


class ExplainingRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except (AgentError, SandboxdError, ValidationError) as error:
                return problem(error)

        return explained


def problem(error: Exception) -> Response:
    status, code = KNOWN.get(type(error), (422, "invalid_request"))
    if isinstance(error, SandboxdError):
        status, code = error.status, error.code
    if status == 401 and not isinstance(error, NotSignedInError):
        # The daemon refused our token, which signing in again would not mend.
        status, code = 502, "daemon_refused"
    detail = f"{faults(error)}." if isinstance(error, ValidationError) else str(error)
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    response = as_json(body, status, "application/problem+json")
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
