"""Proxying requests for a preview's host name to a port in the sandbox. They never reach the API."""

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...errors import PermissionDeniedError, ServerError, UnauthorizedError
from ...lifecycle import Context
from ...models import Grant
from ...network.previews import PreviewOrigin
from ...network.streams import IO_ERRORS
from ...service import Caller, previews
from ...service.sandbox_keys import SandboxKeys
from ..middleware.token_expiry import until_token_ends
from ..problems import EXPECTED_ERRORS, problem
from .auth import Visit
from .http import proxy_request
from .websocket import proxy_websocket


class PreviewMiddleware:
    def __init__(self, app: ASGIApp, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._app, self._ctx, self._token, self._keys = app, ctx, token, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (origin := self._ctx.gateway.previews.origin_of(Headers(scope=scope).get("host", ""))):
            return await self._app(scope, receive, send)
        scope["preview"] = True  # for RequestLog
        begun = False

        async def watched(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await self._serve(origin, scope, receive, watched)
        except (*EXPECTED_ERRORS, *IO_ERRORS) as error:
            if not begun:  # otherwise the visitor sees a response that breaks off
                await _failure(origin, error)(scope, receive, send)
        return None

    async def _serve(self, origin: PreviewOrigin, scope: Scope, receive: Receive, send: Send) -> None:
        ctx = self._ctx
        ctx.check_ready()
        name, origin, exposed = await previews.find(ctx, origin)
        visit = Visit(scope, ctx.gateway.previews, name, origin, exposed, self._token)
        try:
            own_response = visit.admit()
        except (UnauthorizedError, PermissionDeniedError):
            if visit.sandbox_key:
                grant = (await self._keys.verify(visit.sandbox_key, "visit", origin.sandbox_id)).grant
            elif visit.limited_token:
                grant = await self._check_token(visit.limited_token, name)
            else:
                raise
            async with until_token_ends(ctx.tokens, grant.id, send, explain=False) as watched:
                await self._proxy(name, visit, receive, watched)
        else:
            await (
                own_response(scope, receive, send)
                if own_response
                else self._proxy(name, visit, receive, send)
            )

    async def _check_token(self, value: str, name: str) -> Grant:
        grant = await self._ctx.tokens.verify(value)
        if not grant.covers(name):  # unlike the API's error, this one must not name the sandbox
            detail = f"The token {grant.name!r} is not for the sandbox of this preview."
            raise PermissionDeniedError("sandbox_not_allowed", detail)
        Caller(self._ctx, grant).refuse_read_only()
        return grant

    async def _proxy(self, name: str, visit: Visit, receive: Receive, send: Send) -> None:
        proxy = proxy_request if visit.scope["type"] == "http" else proxy_websocket
        await proxy(self._ctx, name, visit, receive, send)


def _failure(origin: PreviewOrigin, error: BaseException) -> PlainTextResponse:
    if not isinstance(error, EXPECTED_ERRORS):
        error = ServerError("no_answer", f"The program on port {origin.port} gave no answer in HTTP.")
        error.status = 502
    known = problem(error)
    # A visitor may be anyone, so the daemon's own problems are not explained.
    explained = known.status in (401, 403, 404, 502)
    text = known.detail if explained else f"The sandbox cannot be reached now ({known.code}). Try again."
    headers = {"x-content-type-options": "nosniff", "cache-control": "no-store", "sandboxd-error": known.code}
    return PlainTextResponse(f"sandboxd: {text}\n", known.status if explained else 503, headers)
