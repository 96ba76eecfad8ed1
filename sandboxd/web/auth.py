"""Authenticates requests by a bearer token, or by the cookie of a browser that signed in with one."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ..errors import PermissionDeniedError, UnauthorizedError
from ..models import Grant

LINK_SECONDS = 3600
COOKIE_SECONDS = 14 * 24 * 3600


class LimitedTokens(Protocol):
    """Looks up a limited token by its value (`verify`) or by its id (`resume`).

    Both raise UnauthorizedError if the token is unknown, expired or revoked.
    """

    async def verify(self, value: str) -> Grant: ...
    async def resume(self, token_id: str) -> Grant: ...


def bearer(request: HTTPConnection) -> str:
    """Return the request's bearer token, or "" if it has none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class BrowserAuth:
    """Signs browsers in to the page called `name`, and checks their cookies, hosts and origins.

    A browser signs in with a one-time link, with `token` (the daemon's own), or with one of the `limited`
    tokens. Its signed cookie holds an expiry time and the token's id, which is "" for the daemon's own token.

    `hosts` are the host names that browsers may use for this server, besides localhost and any IP address.
    """

    def __init__(
        self, name: str, token: str, hosts: Iterable[str] = (), limited: LimitedTokens | None = None
    ) -> None:
        self.name = name
        self._limited = limited
        self._token = token.strip().encode()
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._codes: dict[str, float] = {}

    def link(self, url: str) -> str:
        """Return a link that signs one browser in, and is valid for an hour."""
        code = secrets.token_urlsafe(18)
        self._codes[code] = time.time() + LINK_SECONDS
        url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return f"{url}/sign-in?code={code}"

    def redeem(self, code: str) -> bool:
        """Use up the code of a sign-in link, and return whether it was valid."""
        return self._codes.pop(code, 0) > time.time()

    def is_token(self, token: str) -> bool:
        """Return whether this is the daemon's own token."""
        return hmac.compare_digest(token.strip().encode(), self._token)

    async def identify(self, token: str) -> str:
        """Return the id of the token with this value, or raise UnauthorizedError."""
        if self.is_token(token):
            return ""
        if not self._limited:
            raise UnauthorizedError("unauthorized", "That is not the daemon's token.")
        return (await self._limited.verify(token.strip())).id

    def check(self, request: HTTPConnection) -> None:
        """Require the daemon's own token, either as a bearer token or through a sign-in."""
        if not self.is_token(bearer(request)) and self.check_sign_in(request):
            raise PermissionDeniedError("operator_only", "This call needs the daemon's own token.")

    def check_sign_in(self, request: HTTPConnection) -> str:
        """Require a valid cookie, and return the id of the token that it was issued for.

        A browser sends the cookie whichever page makes the request, so the host and the origin are checked
        too.
        """
        if (token_id := self._cookie_token_id(request)) is None:
            raise UnauthorizedError(
                "unauthorized",
                "The token is missing or wrong. Send `Authorization: Bearer TOKEN` with the daemon's "
                "SANDBOXD_TOKEN, or the content of the file `token` in its data folder.",
            )
        self.check_host(request)
        self.check_origin(request)
        return token_id

    def check_host(self, request: HTTPConnection) -> None:
        """Refuse a request for an unknown host name, to prevent DNS rebinding.

        Anyone can point a domain at our address, and their page would then count as the same origin.
        """
        host = ""
        with suppress(ValueError):
            host = (request.url.hostname or "").rstrip(".")
            if host in self._hosts or ipaddress.ip_address(host):
                return
        detail = f"This server does not go by the name {host[:200]!r}. Add it to SANDBOXD_ALLOWED_HOSTS."
        raise PermissionDeniedError("unknown_host", detail)

    def check_origin(self, request: HTTPConnection) -> None:
        """Refuse a request that a page of another origin made, to prevent cross-site request forgery."""
        headers = request.headers
        if "origin" in headers:
            same_origin = headers["origin"].partition("://")[2] == headers.get("host")
        else:
            same_origin = request.scope.get("method") in ("GET", "HEAD")
        if not same_origin or headers.get("sec-fetch-site") in ("same-site", "cross-site"):
            raise PermissionDeniedError("cross_origin", "A page of another site may not use this sign-in.")

    async def is_signed_in(self, request: HTTPConnection) -> bool:
        """Return whether the request has a valid cookie whose token is still valid."""
        if (token_id := self._cookie_token_id(request)) and self._limited:
            with suppress(UnauthorizedError):
                return bool(await self._limited.resume(token_id))
        return token_id == ""

    def sign_in(self, request: HTTPConnection, response: Response, token_id: str) -> None:
        """Set the signed cookie on `response`."""
        claim = f"{int(time.time()) + COOKIE_SECONDS}.{token_id}"
        secure = request.headers.get("x-forwarded-proto") == "https" or request.url.scheme == "https"
        secure |= request.headers.get("origin", "").startswith("https:")
        value = f"{claim}.{self._sign(claim)}"
        response.set_cookie(self._cookie_name(request), value, COOKIE_SECONDS, secure=secure, httponly=True)

    def sign_out(self, request: HTTPConnection, response: Response) -> None:
        response.delete_cookie(self._cookie_name(request))

    def _cookie_token_id(self, request: HTTPConnection) -> str | None:
        """Return the token id in the cookie, or None if the cookie is missing, forged or expired."""
        claim, _, signature = request.cookies.get(self._cookie_name(request), "").rpartition(".")
        expires_at, _, token_id = claim.partition(".")
        genuine = hmac.compare_digest(signature.encode(), self._sign(claim).encode())
        return token_id if genuine and int(expires_at) > time.time() else None

    def _cookie_name(self, request: HTTPConnection) -> str:
        """Return the cookie's name. It includes the port, because all ports of a host share cookies."""
        port = request.headers.get("host", "").rpartition(":")[2]
        return f"sandboxd-{self.name}" + (f"-{port}" if port.isascii() and port.isdecimal() else "")

    def _sign(self, claim: str) -> str:
        return hmac.digest(self._token, f"{self.name} {claim}".encode(), "sha256").hex()
