"""Turning every error into an RFC 9457 problem document."""

from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..errors import InvalidRequestError, SandboxdError, ServerError, UnavailableError, from_problem
from ..guest.protocol.wire import LinkLost
from ..models import Problem

EXPECTED_ERRORS = (SandboxdError, LinkLost)
"""What the service layer raises when a call fails for a reason other than a bug."""


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return problem_response(error)

    async def deny(socket: WebSocket, error: Exception) -> None:
        await socket.send_denial_response(problem_response(error))

    for kind in (*EXPECTED_ERRORS, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)
    app.add_exception_handler(WebSocketRequestValidationError, deny)


def problem_response(error: Exception) -> Response:
    known = as_sandboxd_error(error)
    headers = dict(getattr(error, "headers", None) or {})
    if known.retry_after is not None:
        headers["retry-after"] = str(round(known.retry_after))
    if known.status == 401:
        headers["www-authenticate"] = "Bearer"
    return Response(problem(known).model_dump_json(), known.status, headers, "application/problem+json")


def problem(error: Exception) -> Problem:
    return Problem.of(as_sandboxd_error(error))


def as_sandboxd_error(error: Exception) -> SandboxdError:
    match error:
        case SandboxdError():
            return error
        case LinkLost():
            detail = f"The link to the sandbox broke: {error}. Try again."
            return UnavailableError("link_lost", detail, retry_after=1)
        case RequestValidationError() | WebSocketRequestValidationError():
            return InvalidRequestError("invalid_request", " ".join(map(_explain, error.errors()[:10])))
        case HTTPException(status_code=404 | 405):
            detail = "There is no such route, or not with this method. /openapi.json lists them."
            return from_problem(error.status_code, "no_route", detail)
        case HTTPException(__cause__=RecursionError()):
            return InvalidRequestError("invalid_request", "The body is nested deeper than any call takes.")
        case HTTPException() | ClientDisconnect():
            return InvalidRequestError("invalid_request", "The body could not be read. Send JSON in UTF-8.")
    return ServerError("internal_error", "sandboxd failed unexpectedly. Its log has the cause.")


def _explain(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid":
        place = f" at character {error['loc'][1]}" if len(error["loc"]) > 1 else ""
        return f"The body is not valid JSON: {error['ctx']['error']}{place}."
    field = ".".join(str(part)[:100] for part in error["loc"][1:] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return f"`{field}` is not a field of this call."
    return f"{f'`{field}`' if field else 'The body'}: {_broken_rule(error)}."


def _broken_rule(error: dict[str, Any]) -> str:
    """Say which rule a value broke. Pydantic describes some strings as lists, so those are reworded."""
    if isinstance(error.get("input"), str):
        if error["type"] == "too_short" and not error["input"]:
            return "must not be empty"
        if error["type"] == "too_long":
            return f"must have at most {error['ctx']['max_length']} characters"
    return str(error["msg"]).removeprefix("Value error, ")
