"""Giving each request an id, and counting and logging its response."""

import logging
import os
import re
from http import HTTPMethod
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ... import metrics
from ...logs import request_id

log = logging.getLogger(__name__)

HEADER = b"x-request-id"
SANE_ID = re.compile(rb"[A-Za-z0-9._:=/+@-]{1,128}")
METHODS = frozenset(HTTPMethod)
# The messages that begin a response, with the status that is implied by those that carry none.
BEGINNINGS = {
    "http.response.start": None,
    "websocket.http.response.start": None,
    "websocket.accept": 101,
    "websocket.close": 403,
}
CALLER_LEFT = 499  # the status that nginx logs for this


class RequestLog:
    """Wraps the whole app, so that it also sees the response to an unexpected error."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, own_id, answered = perf_counter(), _id_of(scope), False
        request_id.set(own_id)  # never reset, because the server logs this request's errors afterwards

        async def observed(message: Message) -> None:
            nonlocal answered
            if not answered and message["type"] in BEGINNINGS:
                answered = True
                _record(scope, BEGINNINGS[message["type"]] or message["status"], perf_counter() - began)
                if "preview" not in scope:  # a preview's response is passed on unchanged
                    message["headers"] = [*message.get("headers", ()), (HEADER, own_id.encode())]
            await send(message)

        metrics.IN_FLIGHT.inc()
        try:
            await self._app(scope, receive, observed)
        finally:
            metrics.IN_FLIGHT.dec()
            if not answered:
                _record(scope, CALLER_LEFT, perf_counter() - began)


def _id_of(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == HEADER and SANE_ID.fullmatch(value):
            return str(value.decode())
    return os.urandom(8).hex()


def _record(scope: Scope, status: int, seconds: float) -> None:
    method, route = scope.get("method", "GET"), _route(scope)
    method = method if method in METHODS else "other"
    metrics.REQUESTS.labels(method, route, status).inc()
    metrics.REQUEST_SECONDS.labels(method, route).observe(seconds)
    level = logging.WARNING if status >= 500 and route.startswith("/v1") else logging.DEBUG
    if log.isEnabledFor(level):
        name = scope.get("path_params", {}).get("name", "")[:128] if "/sandboxes/" in route else None
        fields = {"method": method, "route": route, "status": status, "duration": round(seconds, 6)}
        message = f"{method} {route} answered {status} in {seconds * 1000:.1f} ms"
        prefix = f"{name}: " if name else ""
        log.log(level, "%s%s", prefix, message, extra={"fields": fields | {"sandbox": name}})


def _route(scope: Scope) -> str:
    """Return the route's pattern. The path itself would make the number of metric labels unbounded."""
    if "preview" in scope:
        return "preview"
    if not (route := scope.get("route")):
        return "none"
    pattern: str = route.path  # without the prefix under which its router was included
    return "/v1" + pattern.removeprefix("/v1") if scope["path"].startswith("/v1/") else pattern
