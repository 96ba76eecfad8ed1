"""Vercel Sandbox's API, as a translation onto the service layer. docs/guides/vercel.md says what differs."""

import re

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ...errors import UnauthorizedError, from_problem
from ...names import VERCEL_PREFIX
from ...service import Caller, sessions
from ...web import bearer
from ..middleware.permissions import WEBSOCKET
from ..translation.calls import unsupported
from ..translation.server import Dialect
from .calls import Call, Route, Target
from .errors import error_response
from .routes import ROUTES

BEFORE_ROUTE = re.compile(rf"{VERCEL_PREFIX}(/api)?/v[23](?=/)")  # the two versions have the same routes
UNSUPPORTED = {
    r"/sandboxes/drives(/.*)?": "Vercel's drives are not supported. To share files, use a snapshot.",
    r"/sandboxes/snapshots/tree": "The tree of snapshots is not supported. Each snapshot has its `parentId`.",
}


class Vercel(Dialect[Call, Target]):
    name = "vercel"

    def find_route(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        rest = path[start.end() :] if (start := BEFORE_ROUTE.match(path)) else ""
        for pattern, detail in UNSUPPORTED.items():
            if re.fullmatch(pattern, rest):
                raise unsupported(detail)
        if found := ROUTES.find(method, rest):
            return found
        raise unsupported(f"sandboxd does not support Vercel's call {method} {path[:200]}.")

    async def authenticate(self, connection: HTTPConnection, route: Route, values: dict[str, str]) -> Call:
        if route.method == WEBSOCKET:
            key = connection.query_params.get("token", "")
            grant = (await self._keys.verify(key, ("terminal", values["session"]), None)).grant
        elif token := bearer(connection):
            grant = await self.verify_token(token)
        else:
            raise UnauthorizedError("unauthorized", "Send `Authorization: Bearer` with a token of sandboxd.")
        caller = Caller(self._ctx, grant, keeps_snapshots=True)
        return Call(connection, caller, values.pop("sandbox", ""), values, self._keys)

    async def find_sandbox(self, call: Call, route: Route) -> None:
        if call.name:
            call.caller.authorize_read(call.name)
        elif route.style is not Target.NO_SESSION:
            call.view = await sessions.get(call.caller, session_id := call.values["session"])
            call.name = call.caller.audit_sandbox = call.view.sandbox.name
            call.caller.bind_to_session(session_id)
            if route.style is Target.OPEN_SESSION and not call.view.is_open:
                raise from_problem(410, "session_ended", f"The session {session_id} has ended.")

    def error_response(self, error: Exception, route: Route | None) -> Response:
        return error_response(error)
