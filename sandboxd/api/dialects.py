"""Passing the requests of E2B's SDKs to their own application, which is imported only when needed."""

from functools import cached_property

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ..lifecycle import Context
from ..names import E2B_PREFIX
from ..service.sandbox_keys import SandboxKeys

INNER_HOSTS = (b"49983-", b"49999-")  # E2B's ports for commands and files, and for code


class DialectMiddleware:
    def __init__(self, app: ASGIApp, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._app, self._ctx, self._token, self._keys = app, ctx, token, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._e2b if scope["type"] == "http" and self._is_e2b(scope) else self._app
        await app(scope, receive, send)

    @cached_property
    def _e2b(self) -> ASGIApp:
        from .e2b import E2b

        return E2b(self._ctx, self._token, self._keys)

    def _is_e2b(self, scope: Scope) -> bool:
        """E2B's SDKs use either /e2b, or hosts of their own in the previews' domain.

        On those hosts only a request with E2B's credentials is theirs, so previews and /v1 still work there.
        """
        host = next((value for name, value in scope["headers"] if name == b"host"), b"")
        has_prefix = scope["path"].startswith(f"{E2B_PREFIX}/")
        is_signed = scope["path"] == "/files" and b"signature=" in scope["query_string"]
        if not (has_prefix or is_signed or host.startswith((b"api.", *INNER_HOSTS))):
            return False
        headers = Headers(scope=scope)
        if self._ctx.gateway.previews.origin_of(headers.get("host", "")):
            return host.startswith(INNER_HOSTS) and (is_signed or "e2b-sandbox-id" in headers)
        return has_prefix or is_signed or ("x-api-key" in headers and not scope["path"].startswith("/v1/"))
