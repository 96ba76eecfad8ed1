"""Passing the requests of E2B's and Vercel's SDKs to their applications, each imported at its first."""

from functools import cached_property

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ..lifecycle import Context
from ..names import E2B_PREFIX, VERCEL_PREFIX
from ..service.sandbox_keys import SandboxKeys

API_PATHS = ("/v2/", "/v3/", "/sandboxes", "/snapshots", "/templates", "/volumes", "/secrets")
INNER_PORTS = (49983, 49999)  # E2B's ports for commands and files, and for code


class DialectMiddleware:
    def __init__(self, app: ASGIApp, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._app, self._ctx, self._token, self._keys = app, ctx, token, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"].startswith("/v1/"):
            await self._app(scope, receive, send)
        elif self._is_vercel(scope):
            await self._vercel(scope, receive, send)
        else:
            await (self._e2b if scope["type"] == "http" and self._is_e2b(scope) else self._app)(
                scope, receive, send
            )

    @cached_property
    def _e2b(self) -> ASGIApp:
        from .e2b import E2b

        return E2b(self._ctx, self._token, self._keys)

    @cached_property
    def _vercel(self) -> ASGIApp:
        from .vercel import Vercel

        return Vercel(self._ctx, self._token, self._keys)

    def _is_vercel(self, scope: Scope) -> bool:
        is_preview = self._ctx.gateway.previews.origin_of(Headers(scope=scope).get("host", ""))
        return scope["path"].startswith(f"{VERCEL_PREFIX}/") and not is_preview

    def _is_e2b(self, scope: Scope) -> bool:
        """E2B's SDKs use /e2b, or no prefix and hosts of their own in the previews' domain.

        Without the prefix, only a request with E2B's credentials is theirs, so those hosts have previews too.
        """
        path, headers = scope["path"], Headers(scope=scope)
        is_signed = path == "/files" and b"signature=" in scope["query_string"]
        is_inner = is_signed or "e2b-sandbox-id" in headers
        if origin := self._ctx.gateway.previews.origin_of(headers.get("host", "")):
            return is_inner and origin.port in INNER_PORTS
        is_api = "x-api-key" in headers and path.startswith(API_PATHS)
        return is_inner or is_api or path.startswith(f"{E2B_PREFIX}/")
