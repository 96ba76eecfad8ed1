"""Who may come in: whoever sends the token, or a browser that has signed in with it."""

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
    """Both raise UnauthorizedError for one that is not good now."""

    async def verify(self, value: str) -> Grant: ...
    async def resume(self, token_id: str) -> Grant: ...


def bearer(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class BrowserAuth:
    """`hosts` are the names that a browser may know us by, besides localhost and any IP address.

    A browser may also sign in with one of the `limited` tokens. Its cookie then names that token's id, which
    for our own token is empty.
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
        """It signs one browser in, within an hour."""
        self._codes[code := secrets.token_urlsafe(18)] = time.time() + LINK_SECONDS
        url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return f"{url}/sign-in?code={code}"

    def redeem(self, code: str) -> bool:
        return self._codes.pop(code, 0) > time.time()

    def is_token(self, token: str) -> bool:
        return hmac.compare_digest(token.strip().encode(), self._token)

    async def identify(self, token: str) -> str:
        """The id of a token that may sign in."""
        if self.is_token(token):
            return ""
        if not self._limited:
            raise UnauthorizedError("unauthorized", "That is not the daemon's token.")
        return (await self._limited.verify(token.strip())).id

    def check(self, request: HTTPConnection) -> None:
        """For calls that need our own token, or a sign-in with it."""
        if not self.is_token(bearer(request)) and self.check_sign_in(request):
            raise PermissionDeniedError("operator_only", "This call needs the daemon's own token.")

    def check_sign_in(self, request: HTTPConnection) -> str:
        """The token's id. A browser sends its cookie for any page that asks, so the page must be ours."""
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
            same_origin = headers["origin"].partition("://")[2] == headers.get("host")
        else:
            same_origin = request.scope.get("method") in ("GET", "HEAD")
        if not same_origin or headers.get("sec-fetch-site") in ("same-site", "cross-site"):
            raise PermissionDeniedError("cross_origin", "A page of another site may not use this sign-in.")

    async def is_signed_in(self, request: HTTPConnection) -> bool:
        if (token_id := self._cookie_token_id(request)) and self._limited:
            with suppress(UnauthorizedError):
                return bool(await self._limited.resume(token_id))
        return token_id == ""

    def sign_in(self, request: HTTPConnection, response: Response, token_id: str) -> None:
        claim = f"{int(time.time()) + COOKIE_SECONDS}.{token_id}"
        secure = request.headers.get("x-forwarded-proto") == "https" or request.url.scheme == "https"
        secure |= request.headers.get("origin", "").startswith("https:")
        value = f"{claim}.{self._sign(claim)}"
        response.set_cookie(self._cookie_name(request), value, COOKIE_SECONDS, secure=secure, httponly=True)

    def sign_out(self, request: HTTPConnection, response: Response) -> None:
        response.delete_cookie(self._cookie_name(request))

    def _cookie_token_id(self, request: HTTPConnection) -> str | None:
        claim, _, signature = request.cookies.get(self._cookie_name(request), "").rpartition(".")
        expires_at, _, token_id = claim.partition(".")
        valid = (
            hmac.compare_digest(signature.encode(), self._sign(claim).encode())
            and int(expires_at) > time.time()
        )
        return token_id if valid else None

    def _cookie_name(self, request: HTTPConnection) -> str:
        """All ports of a host share their cookies."""
        port = request.headers.get("host", "").rpartition(":")[2]
        return f"sandboxd-{self.name}" + (f"-{port}" if port.isascii() and port.isdecimal() else "")

    def _sign(self, claim: str) -> str:
        return hmac.digest(self._token, f"{self.name} {claim}".encode(), "sha256").hex()
