"""Checking the credentials of a call into a sandbox: an access token, or a signed URL."""

import base64
import hashlib
import hmac
import time

from starlette.requests import HTTPConnection

from ...errors import UnauthorizedError
from ...service.sandbox_keys import KeyHolder, SandboxKeys
from .calls import Route, Style


async def find_key_holder(
    keys: SandboxKeys, request: HTTPConnection, route: Route, sandbox: str | None
) -> KeyHolder:
    """Return what the request may do, and in which sandbox. `sandbox` is the one that it names, if any."""
    if route.style is Style.CONTEXTS:
        return await keys.verify(request.headers.get("e2b-traffic-access-token", ""), "visit", sandbox)
    if route.path.endswith("/files") and "signature" in request.query_params:
        return await keys.verify(await _find_signer(keys, request), "use", sandbox)
    return await keys.verify(request.headers.get("x-access-token", ""), "use", sandbox)


async def _find_signer(keys: SandboxKeys, request: HTTPConnection) -> str:
    """Return the access token that signed the URL. A signature is a hash of the query and the token."""
    query = request.query_params
    operation = "read" if request.scope["method"] == "GET" else "write"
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

    if key := await keys.find(has_signed):
        return key
    raise UnauthorizedError(
        "unauthorized",
        "The URL's signature is wrong, its API key has ended, or its sandbox is stopped or deleted.",
    )
