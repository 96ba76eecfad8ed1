"""E2B's API, as a translation onto the service layer. docs/e2b.md says what differs.

E2B has three servers: its API, `envd` in each sandbox for commands and files, and one for code. Their paths
do not collide, so one table of routes serves all three.
"""

import logging

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from ...errors import NotFoundError
from ...lifecycle import Context
from ...names import E2B_PREFIX
from ...service import Caller, sandboxes
from ...service.sandbox_keys import SandboxKeys
from ..middleware.audit import AuditRecord
from ..middleware.permissions import MatchedRoute, Rule
from ..middleware.token_expiry import until_token_ends
from ..problems import EXPECTED_ERRORS
from .auth import Credentials
from .calls import Call, Route, Style, find_route
from .errors import as_known, error_response
from .routes import ROUTES
from .settings import resumes_by_itself

log = logging.getLogger(__name__)


class E2b:
    def __init__(self, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._ctx, self._keys, self._credentials = ctx, keys, Credentials(ctx, token, keys)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        style, status = Style.API, None
        record: AuditRecord | None = None

        async def watched(message: Message) -> None:
            nonlocal status
            if status is None:
                status = message["status"]
                if record:
                    record.close(status)
            await send(message)

        try:
            route, values = find_route(ROUTES, scope["method"], scope["path"].removeprefix(E2B_PREFIX))
            scope["route"], style = route, route.style  # the former for RequestLog
            self._ctx.check_ready()
            request = Request(scope, receive)
            grant, holder = await self._credentials.check(request, route)
            caller = Caller(self._ctx, grant, keeps_snapshots=True)
            name = holder.name if holder else values.pop("sandbox", "")
            action = f"e2b_{route.handler.__name__}"
            record = AuditRecord(
                self._ctx.audit, scope, caller, MatchedRoute(action, route.rule, name, None, values)
            )
            call = Call(request, caller, name, values, self._keys, self._ctx.gateway.previews.domain)
            async with until_token_ends(self._ctx.tokens, grant.id, watched, explain=False) as guarded:
                await _check(call, route, is_awake=bool(holder and holder.is_awake))
                await (await route.handler(call))(scope, receive, guarded)
        except Exception as error:
            if not isinstance(error, (*EXPECTED_ERRORS, ValidationError, ClientDisconnect)):
                log.exception("A request of E2B's SDK failed")
            if record:
                record.close(as_known(error).status)  # an error in a stream is sent with the status 200
            if status is None:
                await error_response(error, style)(scope, receive, watched)
        finally:
            if record:
                record.close(500)


async def _check(call: Call, route: Route, *, is_awake: bool) -> None:
    """Refuse what can be refused before the body is read, and find the name of a sandbox given by its id."""
    if route.rule not in (Rule.READS, Rule.FILTERS):
        call.caller.refuse_read_only()
    if route.style is Style.API:
        if call.name:
            call.name = call.caller.audit_sandbox = await sandboxes.name_of(call.caller, call.name)
    elif not is_awake and not resumes_by_itself(await sandboxes.get(call.caller, call.name)):
        raise NotFoundError(
            "sandbox_not_found", "It is paused, and has `auto_resume` off. Connect to it first."
        )
