"""E2B's API, as a translation onto the service layer. docs/guides/e2b.md says what differs.

E2B has three servers: its API, `envd` in each sandbox for commands and files, and one for code. Their paths
do not collide, so one table of routes serves all three.
"""

import hmac
import re

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ...errors import NotFoundError, UnauthorizedError
from ...names import E2B_PREFIX, from_e2b_key
from ...service import Caller, sandboxes
from ..translation.calls import unsupported
from ..translation.server import Dialect
from .auth import find_key_holder
from .calls import Call, Route, Style
from .errors import error_response
from .routes import ROUTES
from .settings import resumes_by_itself

UNSUPPORTED = {
    "templates": "E2B's template builds are not supported. Use `sandboxd template build`.",
    "volumes": "E2B's volumes are not supported. To share files between sandboxes, use a template.",
    "secrets": "E2B's secrets are not supported. Use `network.rules`, or `sandboxd secret set`.",
}


class E2b(Dialect[Call, Style]):
    name = "e2b"

    def find_route(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        if found := ROUTES.find(method, path := path.removeprefix(E2B_PREFIX)):
            return found
        surface = re.sub(r"^/(v\d+/)?", "", path).partition("/")[0]
        unknown = f"sandboxd does not support E2B's call {method} {path[:200]}."
        raise unsupported(UNSUPPORTED.get(surface, unknown))

    async def authenticate(self, connection: HTTPConnection, route: Route, values: dict[str, str]) -> Call:
        previews = self._ctx.gateway.previews
        if route.style is not Style.API:
            origin = previews.origin_of(connection.headers.get("host", ""))
            sandbox = origin.sandbox_id if origin else connection.headers.get("e2b-sandbox-id")
            grant, name, _, is_awake = await find_key_holder(self._keys, connection, route, sandbox)
        elif key := connection.headers.get("x-api-key", "").strip():
            token = key if hmac.compare_digest(key.encode(), self._token) else from_e2b_key(key)
            grant, name, is_awake = await self.verify_token(token), values.pop("sandbox", ""), False
        else:
            raise UnauthorizedError("unauthorized", "Send a token of sandboxd in the header X-API-KEY.")
        caller = Caller(self._ctx, grant, keeps_snapshots=True)
        return Call(connection, caller, name, values, self._keys, previews.domain, is_awake)

    async def find_sandbox(self, call: Call, route: Route) -> None:
        if route.style is Style.API:
            if call.name:
                call.name = call.caller.audit_sandbox = await sandboxes.name_of(call.caller, call.name)
        elif not call.is_known_awake and not resumes_by_itself(await sandboxes.get(call.caller, call.name)):
            detail = "It is paused, and has `auto_resume` off. Connect to it first."
            raise NotFoundError("sandbox_not_found", detail)

    def error_response(self, error: Exception, route: Route | None) -> Response:
        return error_response(error, route.style if route else Style.API)
