"""Routes whose JSON bodies are bounded, and read whatever their Content-Type says."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from ..errors import TooLargeError

MAX_JSON = 16 << 20


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def bounded(request: Request) -> Response:
            body = bytearray()
            async for part in request.stream():
                body += part
                if len(body) > MAX_JSON:
                    detail = (
                        f"A JSON body may have {MAX_JSON >> 20} MiB. Send large input as a file, or to stdin."
                    )
                    raise TooLargeError("body_too_large", detail)
            # `curl -d` calls everything a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            request = Request(request.scope, request.receive)
            request._body = bytes(body)
            return await handle(request)

        return bounded if self.body_field else handle
