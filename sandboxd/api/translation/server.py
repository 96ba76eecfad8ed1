"""Serving another service's API with the same checks, audit trail and token expiry as /v1 has."""

import hmac
import logging
from abc import ABC, abstractmethod
from typing import Generic

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from ...access import OPERATOR_GRANT
from ...errors import SandboxdError
from ...lifecycle import Context
from ...models import Grant
from ...service.sandbox_keys import SandboxKeys
from ..middleware.audit import AuditRecord
from ..middleware.permissions import WEBSOCKET, MatchedRoute, Rule
from ..middleware.token_expiry import until_token_ends
from ..problems import EXPECTED_ERRORS, as_sandboxd_error
from .calls import C, K, Route

log = logging.getLogger(__name__)


class Dialect(ABC, Generic[C, K]):
    name: str
    """Begins the actions in the audit trail."""

    def __init__(self, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._ctx, self._token, self._keys = ctx, token.encode(), keys

    @abstractmethod
    def find_route(self, method: str, path: str) -> tuple[Route[C, K], dict[str, str]]: ...

    @abstractmethod
    async def authenticate(self, connection: HTTPConnection, route: Route[C, K], values: dict[str, str]) -> C:
        """Check the request's credentials."""

    @abstractmethod
    async def find_sandbox(self, call: C, route: Route[C, K]) -> None:
        """Find the sandbox that the call is for, and refuse the call if its token does not cover that."""

    @abstractmethod
    def error_response(self, error: Exception, route: Route[C, K] | None) -> Response: ...

    async def verify_token(self, token: str) -> Grant:
        if hmac.compare_digest(token.encode(), self._token):
            return OPERATOR_GRANT
        return await self._ctx.tokens.verify(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, has_answered = None, False
        record: AuditRecord | None = None

        async def watched(message: Message) -> None:
            nonlocal has_answered
            if record and not has_answered:
                record.close(message.get("status", 101))
            has_answered = True
            await send(message)

        try:
            route, values = self.find_route(scope.get("method", WEBSOCKET), scope["path"])
            scope["route"] = route  # for RequestLog
            self._ctx.check_ready()
            kind = Request if scope["type"] == "http" else WebSocket
            call = await self.authenticate(kind(scope, receive, send), route, values)
            record = AuditRecord(self._ctx.audit, scope, call.caller, self._for_audit(route, call))
            async with until_token_ends(
                self._ctx.tokens, call.caller.grant.id, watched, explain=False
            ) as guarded:
                if route.rule not in (Rule.READS, Rule.FILTERS):
                    call.caller.refuse_read_only()
                await self.find_sandbox(call, route)
                await (await route.handler(call))(scope, receive, guarded)
        except Exception as error:
            if not isinstance(error, (*EXPECTED_ERRORS, ValidationError, ClientDisconnect)):
                log.exception("A request to /%s failed", self.name)
            if record:
                record.close(as_known(error).status)  # an error in a stream is sent with the status 200
            if not has_answered:
                await self.error_response(error, route)(scope, receive, watched)
        finally:
            if record:
                record.close(500)

    def _for_audit(self, route: Route[C, K], call: C) -> MatchedRoute:
        action, others = f"{self.name}_{route.handler.__name__}", dict(call.values)
        return MatchedRoute(action, route.rule, call.name, others.pop("snapshot", None), others)


def as_known(error: Exception) -> SandboxdError:
    if isinstance(error, ValidationError):
        faults = error.errors(include_url=False)[:10]
        error = RequestValidationError([fault | {"loc": ("body", *fault["loc"])} for fault in faults])
    return as_sandboxd_error(error)
