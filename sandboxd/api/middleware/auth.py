"""Authentication. Every request needs a token or a sign-in, unless its path is listed here as open."""

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...access import OPERATOR_GRANT, TOKEN_FORM
from ...errors import SandboxdError, UnauthorizedError
from ...lifecycle import Context
from ...models import Grant
from ...service import Caller
from ...web import BrowserAuth, bearer
from ..problems import problem_response
from .audit import AuditRecord
from .permissions import MatchedRoute, RouteTable, authorize
from .token_expiry import until_token_ends

# The probes, the schema and the console's own pages. None of them shows anything of a sandbox.
OPEN_PATHS = {"/healthz", "/livez", "/openapi.json", "/", "/sign-in", "/sign-out"}
OPEN_FOLDER = "/static/"


class AuthMiddleware:
    """Checks the token and the route's rule before the body is read, and writes the audit entry.

    Routes find the `Caller` and the `AuditRecord` in `scope["state"]`.
    """

    def __init__(self, app: ASGIApp, ctx: Context, browser_auth: BrowserAuth) -> None:
        self._app, self._ctx, self._browser_auth = app, ctx, browser_auth
        self._table: RouteTable | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in OPEN_PATHS or scope["path"].startswith(OPEN_FOLDER):
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        try:
            grant = await self._authenticate(request)
        except SandboxdError as error:
            return await problem_response(error)(scope, receive, send)
        self._table = self._table or RouteTable(scope["app"].routes)
        if not (route := self._table.find(scope)):
            no_route = self._app if grant.operator else problem_response(HTTPException(404))
            return await no_route(scope, receive, send)
        caller = Caller(self._ctx, grant, request.headers.get("sandboxd-caller", ""))
        record = AuditRecord(self._ctx.audit, scope, caller, route)
        scope["state"].update(caller=caller, audit=record)

        async def audited_send(message: Message) -> None:
            if status := 101 if message["type"] == "websocket.accept" else message.get("status"):
                record.close(status)
            await send(message)

        try:
            if grant.operator:
                return await self._app(scope, receive, audited_send)
            return await self._serve_limited(caller, route, scope, receive, audited_send)
        finally:
            record.close(500)

    async def _authenticate(self, request: HTTPConnection) -> Grant:
        token, ctx = bearer(request), self._ctx
        if request.scope["path"] == "/metrics":  # also served while the daemon is not ready
            if not self._browser_auth.is_token(token):
                advice = "Send `Authorization: Bearer TOKEN` with SANDBOXD_TOKEN."
                raise UnauthorizedError("unauthorized", f"Metrics need the daemon's own token. {advice}")
            return OPERATOR_GRANT
        if self._browser_auth.is_token(token):
            ctx.check_ready()
            return OPERATOR_GRANT
        if TOKEN_FORM.fullmatch(token):
            ctx.check_ready()
            return await ctx.tokens.verify(token)
        token_id = self._browser_auth.check_sign_in(request)
        ctx.check_ready()
        return await ctx.tokens.resume(token_id) if token_id else OPERATOR_GRANT

    async def _serve_limited(
        self, caller: Caller, route: MatchedRoute, scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            await authorize(caller, route)
            async with until_token_ends(self._ctx.tokens, caller.grant.id, send, explain=True) as watched:
                await self._app(scope, receive, watched)
        except SandboxdError as error:
            await problem_response(error)(scope, receive, send)
