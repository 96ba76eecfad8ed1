"""Who may come in: whoever sends the token, or a browser that has signed in with it."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ...errors import PermissionDeniedError, UnauthorizedError

LINK_SECONDS = 3600
COOKIE_SECONDS = 14 * 24 * 3600


class Door:
    """`hosts` are the names that a browser may know us by, besides localhost and any IP address."""

    def __init__(self, name: str, token: str, hosts: Iterable[str] = ()) -> None:
        self.name = name
        self._token = token.strip().encode()
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._codes: dict[str, float] = {}

    def link(self, url: str) -> str:
        """It signs one browser in, within an hour."""
        self._codes[code := secrets.token_urlsafe(18)] = time.time() + LINK_SECONDS
        url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return f"{url}/sign-in?code={code}"

    def redeem(self, code: str) -> bool:
        return self._codes.pop(code, 0) > time.time()

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._token)

    def check(self, request: HTTPConnection) -> None:
        """For calls. A browser sends its cookie for any page that asks, so the page must be ours."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(given):
            return
        if not self.is_signed_in(request):
            raise UnauthorizedError(
                "unauthorized",
                "The token is missing or wrong. Send `Authorization: Bearer TOKEN` with the daemon's "
                "SANDBOXD_TOKEN, or the content of the file `token` in its data folder.",
            )
        self.check_host(request)
        self.check_origin(request)

    def check_host(self, request: HTTPConnection) -> None:
        """Anyone can have a name of theirs lead to our address, and their page would then count as ours."""
        host = ""
        with suppress(ValueError):
            if (host := (request.url.hostname or "").rstrip(".")) in self._hosts or ipaddress.ip_address(
                host
            ):
                return
        detail = f"This server does not go by the name {host[:200]!r}. Add it to SANDBOXD_ALLOWED_HOSTS."
        raise PermissionDeniedError("unknown_host", detail)

    def check_origin(self, request: HTTPConnection) -> None:
        headers = request.headers
        if "origin" in headers:
            ours = headers["origin"].partition("://")[2] == headers.get("host")
        else:
            ours = request.scope.get("method") in ("GET", "HEAD")
        if not ours or headers.get("sec-fetch-site") in ("same-site", "cross-site"):
            raise PermissionDeniedError("cross_origin", "A page of another site may not use this sign-in.")

    def is_signed_in(self, request: HTTPConnection) -> bool:
        until, _, proof = request.cookies.get(self._cookie(request), "").partition(".")
        return hmac.compare_digest(proof.encode(), self._proof(until).encode()) and int(until) > time.time()

    def sign_in(self, request: HTTPConnection, response: Response) -> None:
        until = str(int(time.time()) + COOKIE_SECONDS)
        secure = request.headers.get("x-forwarded-proto") == "https" or request.url.scheme == "https"
        secure |= request.headers.get("origin", "").startswith("https:")
        value = f"{until}.{self._proof(until)}"
        response.set_cookie(self._cookie(request), value, COOKIE_SECONDS, secure=secure, httponly=True)

    def sign_out(self, request: HTTPConnection, response: Response) -> None:
        response.delete_cookie(self._cookie(request))

    def _cookie(self, request: HTTPConnection) -> str:
        """All ports of a host share their cookies."""
        port = request.headers.get("host", "").rpartition(":")[2]
        return f"sandboxd-{self.name}" + (f"-{port}" if port.isascii() and port.isdecimal() else "")

    def _proof(self, until: str) -> str:
        return hmac.digest(self._token, f"{self.name} {until}".encode(), "sha256").hex()
