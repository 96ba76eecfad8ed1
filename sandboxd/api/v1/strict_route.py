"""Routes that refuse what FastAPI would accept: unknown query parameters, and JSON of any size."""

from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from ...errors import InvalidRequestError, TooLargeError

MAX_JSON = 16 << 20
MAX_VALUES = 100_000  # a parsed value costs far more memory and time than its few bytes of JSON
ADVICE = "Send large input as a file, or to stdin."


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {parameter.alias for parameter in self.dependant.query_params}

        async def strict(request: Request) -> Response:
            _check_query(request.scope["query_string"], known)
            return await handle(await _with_json(request) if self.body_field else request)

        return strict


def _check_query(query: bytes, known: set[str]) -> None:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError as error:
        raise InvalidRequestError("invalid_request", "The query is not UTF-8.") from error
    for key, _ in pairs:
        if key not in known:
            takes = ", ".join(sorted(known)) or "none"
            detail = f"`{key[:100]}` is not a query parameter of this call, which takes {takes}."
            raise InvalidRequestError("invalid_request", detail)


async def _with_json(request: Request) -> Request:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for part in request.stream():
        body += part
        _check_size(len(body))
    if len(body) > MAX_VALUES and _has_too_many_values(body):
        raise TooLargeError("body_too_large", f"A JSON body may have {MAX_VALUES:,} values. {ADVICE}")
    MutableHeaders(scope=request.scope)["content-type"] = "application/json"  # `curl -d` says it is a form
    request = Request(request.scope, request.receive)
    request._body = bytes(body)
    return request


def _check_size(size: int) -> None:
    if size > MAX_JSON:
        raise TooLargeError("body_too_large", f"A JSON body may have {MAX_JSON >> 20} MiB. {ADVICE}")


def _has_too_many_values(body: bytearray) -> bool:
    """Count without parsing: outside strings, each value but the first follows a comma or a bracket."""
    if b"\0" not in body:  # else it may be UTF-16, in which other characters hold a quote's byte
        parts = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
        body = bytearray().join(parts[::2])
    return sum(map(body.count, b",[{")) > MAX_VALUES
