"""What every call under /v1 passes before its body is read.

It leaves the token's name in `scope["state"]["token"]`, and what that grants in `scope["state"]["grant"]`.
"""

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...access import TOKEN_FORM
from ...errors import SandboxdError
from ...lifecycle import Context
from ...models import OPERATOR, Grant
from ...web import BrowserAuth, bearer
from ..problems import problem_response
from .audit import Record
from .permissions import Call, RouteTable, authorize
from .token_expiry import while_good

EVERYTHING = Grant(
    id=OPERATOR, name=OPERATOR, operator=True, sandboxes=["*"], read_only=False, expires_at=None
)


class Gate:
    def __init__(self, app: ASGIApp, ctx: Context, door: BrowserAuth) -> None:
        self._app, self._ctx, self._door = app, ctx, door
        self._table: RouteTable | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith("/v1"):
            return await self._app(scope, receive, send)
        try:
            grant = await self._identify(HTTPConnection(scope))
        except SandboxdError as error:
            return await problem_response(error)(scope, receive, send)
        scope["state"].update(token=grant.name, grant=grant)
        self._table = self._table or RouteTable(scope["app"].routes)
        if not (call := self._table.find(scope)):
            no_route = self._app if grant.operator else problem_response(HTTPException(404))
            return await no_route(scope, receive, send)
        record = scope["state"]["record"] = Record(self._ctx.audit, scope, grant, call)

        async def recorded(message: Message) -> None:
            if status := 101 if message["type"] == "websocket.accept" else message.get("status"):
                record.close(status)
            await send(message)

        try:
            if grant.operator:
                return await self._app(scope, receive, recorded)
            return await self._within(grant, call, scope, receive, recorded)
        finally:
            record.close(500)

    async def _identify(self, request: HTTPConnection) -> Grant:
        given, tokens = bearer(request), self._ctx.tokens
        if self._door.is_token(given):
            self._check_ready()
            return EVERYTHING
        if TOKEN_FORM.fullmatch(given):
            self._check_ready()
            return await tokens.verify(given)
        token_id = self._door.check_sign_in(request)
        self._check_ready()
        return await tokens.resume(token_id) if token_id else EVERYTHING

    def _check_ready(self) -> None:
        if self._ctx.not_ready:
            raise self._ctx.not_ready.with_traceback(None)

    async def _within(self, grant: Grant, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await authorize(self._ctx.db, grant, call)
            async with while_good(self._ctx.tokens, grant.id, send, ours=True) as watched:
                await self._app(scope, receive, watched)
        except SandboxdError as error:
            await problem_response(error)(scope, receive, send)
