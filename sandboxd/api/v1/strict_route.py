"""Routes that refuse what FastAPI would accept: unknown query parameters, and JSON of any size."""

from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from ...errors import InvalidRequestError
from ..bodies import read_json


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
    body = await read_json(request)
    MutableHeaders(scope=request.scope)["content-type"] = "application/json"  # `curl -d` says it is a form
    request = Request(request.scope, request.receive)
    request._body = body
    return request
