"""Requests whose Host is a preview's. They go to the sandbox, and never to the API."""

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...errors import PermissionDeniedError, SandboxdError, ServerError, UnauthorizedError
from ...guest.protocol.wire import LinkLost
from ...lifecycle import Context
from ...models import Grant
from ...network.previews import Origin
from ...network.streams import BROKEN
from ...service import callers, ports
from ..middleware.permissions import check_not_read_only
from ..middleware.token_expiry import while_good
from ..problems import problem
from .auth import Visit
from .http import pass_request
from .websocket import pass_socket


class Previews:
    def __init__(self, app: ASGIApp, ctx: Context, token: str) -> None:
        self._app, self._ctx, self._token = app, ctx, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (origin := self._ctx.gateway.previews.origin_of(Headers(scope=scope).get("host", ""))):
            return await self._app(scope, receive, send)
        scope["preview"] = True  # for the Observer
        begun = False

        async def watched(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await self._serve(origin, scope, receive, watched)
        except (SandboxdError, LinkLost, *BROKEN) as error:
            if not begun:  # else the visitor sees an answer with no end
                await _failure(origin, error)(scope, receive, send)
        return None

    async def _serve(self, origin: Origin, scope: Scope, receive: Receive, send: Send) -> None:
        ctx = self._ctx
        if ctx.not_ready:
            raise ctx.not_ready.with_traceback(None)
        name, exposed = await ports.find(ctx, origin)
        visit = Visit(scope, ctx.gateway.previews, origin, exposed, self._token)
        try:
            redirect = visit.admit()
        except (UnauthorizedError, PermissionDeniedError):
            if not visit.limited_token:
                raise
            grant = await self._check_token(visit.limited_token, name)
            scope["state"]["token"] = grant.name
            async with while_good(ctx.tokens, grant.id, send, ours=False) as watched:
                await self._pass(name, visit, receive, watched)
        else:
            await (redirect(scope, receive, send) if redirect else self._pass(name, visit, receive, send))

    async def _check_token(self, value: str, name: str) -> Grant:
        grant = await self._ctx.tokens.verify(value)
        if not grant.covers(name):  # a URL does not tell whose it is, and neither do we
            detail = f"The token {grant.name!r} is not for the sandbox of this preview."
            raise PermissionDeniedError("sandbox_not_allowed", detail)
        check_not_read_only(grant)
        return grant

    async def _pass(self, name: str, visit: Visit, receive: Receive, send: Send) -> None:
        if not visit.only_reads:
            await callers.note(self._ctx, name, "")
        passing = pass_request if visit.scope["type"] == "http" else pass_socket
        await passing(self._ctx, name, visit, receive, send)


def _failure(origin: Origin, error: BaseException) -> PlainTextResponse:
    if not isinstance(error, SandboxdError | LinkLost):
        error = ServerError("no_answer", f"The program on port {origin.port} gave no answer in HTTP.")
        error.status = 502
    known = problem(error)
    # A visitor may be anyone, so what is wrong with the daemon is not spelled out.
    plain = known.status in (401, 403, 404, 502)
    text = known.detail if plain else f"The sandbox cannot be reached now ({known.code}). Try again."
    headers = {"x-content-type-options": "nosniff", "cache-control": "no-store", "sandboxd-error": known.code}
    return PlainTextResponse(f"sandboxd: {text}\n", known.status if plain else 503, headers)
