"""What every call under /v1 passes before its body is read."""

import hmac

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import SandboxdError, UnauthorizedError
from ..lifecycle import Context
from .problems import problem_response


class Gate:
    def __init__(self, app: ASGIApp, ctx: Context, token: str) -> None:
        self._app = app
        self._ctx = ctx
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v1") and (error := self._refusal(scope)):
            await problem_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> SandboxdError | None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self._token):
            return UnauthorizedError(
                "unauthorized",
                "The token is missing or wrong. Send `Authorization: Bearer TOKEN` with the daemon's "
                "SANDBOXD_TOKEN, or the content of the file `token` in its data folder.",
            )
        return self._ctx.not_ready
