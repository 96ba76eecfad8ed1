"""Checking the credentials of E2B's SDKs: an API key, a sandbox's access token, or a signed URL."""

import base64
import hashlib
import hmac
import time

from starlette.requests import Request

from ...access import OPERATOR_GRANT
from ...errors import UnauthorizedError
from ...lifecycle import Context
from ...models import Grant
from ...names import from_e2b_key
from ...service.sandbox_keys import KeyHolder, SandboxKeys
from .calls import Route, Style


class Credentials:
    def __init__(self, ctx: Context, token: str, keys: SandboxKeys) -> None:
        self._ctx, self._token, self._keys = ctx, token.encode(), keys

    async def check(self, request: Request, route: Route) -> tuple[Grant, KeyHolder | None]:
        """Return what the request may do, and for a call into a sandbox, which sandbox that is."""
        headers = request.headers
        if route.style is Style.API:
            return await self._check_api_key(headers.get("x-api-key", "").strip()), None
        origin = self._ctx.gateway.previews.origin_of(headers.get("host", ""))
        sandbox = origin.sandbox_id if origin else headers.get("e2b-sandbox-id")
        if route.style is Style.CONTEXTS:
            holder = await self._keys.verify(headers.get("e2b-traffic-access-token", ""), "visit", sandbox)
        elif route.path.endswith("/files") and "signature" in request.query_params:
            holder = await self._keys.verify(await self._find_signer(request), "use", sandbox)
        else:
            holder = await self._keys.verify(headers.get("x-access-token", ""), "use", sandbox)
        return holder.grant, holder

    async def _check_api_key(self, key: str) -> Grant:
        if not key:
            raise UnauthorizedError("unauthorized", "Send a token of sandboxd in the header X-API-KEY.")
        if any(hmac.compare_digest(text.encode(), self._token) for text in (key, from_e2b_key(key))):
            return OPERATOR_GRANT
        return await self._ctx.tokens.verify(from_e2b_key(key))

    async def _find_signer(self, request: Request) -> str:
        """Return the access token that signed the URL. A signature is a hash of the query and the token."""
        query = request.query_params
        operation = "read" if request.method == "GET" else "write"
        start = hashlib.sha256(f"{query.get('path', '')}:{operation}:{query.get('username', '')}:".encode())
        end, signature = "", query["signature"].encode()
        if (expiry := query.get("signature_expiration")) is not None:
            if not (expiry.isascii() and expiry.isdecimal() and float(expiry) >= time.time()):
                raise UnauthorizedError("unauthorized", "The URL's signature has expired.")
            end = f":{expiry}"

        def has_signed(key: str) -> bool:
            digest = start.copy()
            digest.update(f"{key}{end}".encode())
            return hmac.compare_digest(b"v1_" + base64.b64encode(digest.digest()).rstrip(b"="), signature)

        if key := await self._keys.find(has_signed):
            return key
        raise UnauthorizedError(
            "unauthorized",
            "The URL's signature is wrong, its API key has ended, or its sandbox is stopped or deleted.",
        )
