"""What every call under /v1 passes before its body is read."""

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from ..client.web import Door
from ..errors import SandboxdError
from ..lifecycle import Context
from .problems import problem_response


class Gate:
    def __init__(self, app: ASGIApp, ctx: Context, door: Door) -> None:
        self._app, self._ctx, self._door = app, ctx, door

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v1") and (error := self._refusal(scope)):
            await problem_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> SandboxdError | None:
        try:
            self._door.check(HTTPConnection(scope))
        except SandboxdError as error:
            return error
        return self._ctx.not_ready
