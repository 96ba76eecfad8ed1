"""Checking a visitor's key or token, and removing it from the request before the sandbox sees it."""

import hmac
import re
from itertools import product
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from ...access import TOKEN_FORM
from ...errors import PermissionDeniedError, UnauthorizedError
from ...names import from_e2b_key
from ...network.previews import KEY_NAME, PreviewOrigin, Previews
from ...service.sandbox_keys import KEY_FORM

KEY_HEADER = b"sandboxd-key"
COOKIE_SECONDS = 365 * 24 * 3600
KEY_PREFIX = KEY_NAME.encode() + b"="


class Visit:
    """A request to a preview. `target` and `headers` are what the sandbox gets."""

    def __init__(
        self,
        scope: Scope,
        previews: Previews,
        sandbox: str,
        origin: PreviewOrigin,
        exposed: dict[str, Any],
        token: str,
    ) -> None:
        self.scope, self.origin, self._sandbox = scope, origin, sandbox
        self.read_only = scope.get("method", "GET") in ("GET", "HEAD", "OPTIONS")
        self._previews, self.exposed, self._received = previews, exposed, Headers(scope=scope)
        self._has_token = False
        self.limited_token: str | None = None
        """A value in the Authorization header that has the form of a limited token, valid or not."""
        self.sandbox_key: str | None = None
        """A value in any header that has the form of a sandbox's key, as E2B's traffic access token has."""
        self._header_keys: list[bytes] = []
        self._cookie_keys: list[bytes] = []
        query, self._query_keys = _extract_keys(scope["query_string"], b"&")
        self.target: bytes = scope["raw_path"] + (query and b"?" + query)
        self.headers: list[tuple[bytes, bytes]] = []
        for name, value in scope["headers"]:
            if name == b"cookie":
                value, found = _extract_keys(value, b";")
                self._cookie_keys += found
            if name == KEY_HEADER:
                self._header_keys.append(value)
            elif name == b"authorization" and hmac.compare_digest(
                value.partition(b" ")[2].strip(), token.encode()
            ):
                self._has_token = True
            elif name == b"authorization" and (form := TOKEN_FORM.search(value.decode("latin-1"))):
                self.limited_token = form[0]
            elif KEY_FORM.fullmatch(text := value.decode("latin-1")):
                self.sandbox_key = text
            elif name == b"x-api-key" and _is_token(from_e2b_key(text), token):
                continue
            elif value or name != b"cookie":
                self.headers.append((name, value))
        if host := exposed.get("host"):
            self.headers = [(name, self._as_seen_on(host, name, value)) for name, value in self.headers]
        address = scope["client"][0] if scope["client"] else ""
        forwarded = {"for": address, "host": self._received["host"], "proto": previews.scheme}
        for part, text in forwarded.items():
            if f"x-forwarded-{part}" not in self._received:  # unless the operator's own proxy has set it
                self.headers.append((f"x-forwarded-{part}".encode(), text.encode("latin-1")))

    def admit(self) -> Response | None:
        """Raise unless the visitor may enter. Returns a response if we answer in place of the sandbox.

        A browser that has the key in its URL gets a redirect to the same page, which sets the key's cookie.
        """
        if self.exposed["public"] or self._has_token:
            return None
        key, headers = self._previews.key(self.origin, self.exposed), self._received

        def has_key(candidates: list[bytes]) -> bool:
            return any(hmac.compare_digest(candidate, key.encode()) for candidate in candidates)

        if has_key(self._query_keys) and self.read_only and "text/html" in headers.get("accept", ""):
            return self._redirect_with_cookie(key)
        if has_key(self._query_keys + self._header_keys):
            return None
        is_preflight = self.scope.get("method") == "OPTIONS" and "access-control-request-method" in headers
        if is_preflight and self._is_from_own_sandbox():
            return self._allow_preflight()
        if not has_key(self._cookie_keys):
            raise UnauthorizedError(
                "unauthorized",
                "This preview is private. Open the link that `sandboxd expose` printed, or send its key "
                "in the header Sandboxd-Key.",
            )
        if self._is_from_another_page() and not self._is_from_own_sandbox():
            detail = "A page of another site may not use a private preview."
            raise PermissionDeniedError("cross_origin", detail)
        return None

    def public_location(self, location: bytes) -> bytes:
        """Rewrite a redirect to the port's `host` setting, so that it leads back to the preview."""
        if not (host := self.exposed.get("host")):
            return location
        name = re.sub(r":\d+$", "", host)  # the app may add its own port, and take the scheme from us
        for scheme, authority in product(("http", "https"), (host, f"{name}:{self.origin.port}")):
            location = _replace_origin(location, f"{scheme}://{authority}", self._own_origin())
        return location

    def _as_seen_on(self, host: str, name: bytes, value: bytes) -> bytes:
        """Rewrite a header for an app on `host`. Apps compare `Origin` and `Referer` with `Host`."""
        if name in (b"origin", b"referer"):
            return _replace_origin(value, self._own_origin(), f"http://{host}")
        return host.encode() if name == b"host" else value

    def _own_origin(self) -> str:
        return f"{self._previews.scheme}://{self._received['host']}"

    def _redirect_with_cookie(self, key: str) -> Response:
        place = f"//{self._received['host']}{self.target.decode('latin-1')}"
        response = RedirectResponse(place, 303, {"cache-control": "no-store"})
        secure = self._previews.scheme == "https"
        response.set_cookie(KEY_NAME, key, COOKIE_SECONDS, secure=secure, httponly=True)
        if self._received.get("sec-fetch-dest") == "iframe":
            # A frame in another site, such as the agent's chat, can have only a partitioned cookie.
            cookie = f"{KEY_NAME}={key}; Max-Age={COOKIE_SECONDS}; Path=/; HttpOnly"
            response.headers.append("set-cookie", f"{cookie}; Secure; SameSite=None; Partitioned")
        return response

    def _allow_preflight(self) -> Response:
        """Answer a CORS preflight ourselves. It never has credentials, so it must not reach the sandbox."""
        asked = self._received
        headers = {
            "access-control-allow-origin": asked.get("origin", ""),
            "access-control-allow-credentials": "true",
            "access-control-allow-methods": asked["access-control-request-method"],
            "access-control-allow-headers": asked.get("access-control-request-headers", ""),
            "vary": "origin",
        }
        return Response(status_code=204, headers=headers)

    def _is_from_another_page(self) -> bool:
        """Whether a page made the request, other than by a link. Images and scripts have no `Origin`."""
        headers = self._received
        foreign = headers.get("sec-fetch-site") in ("same-site", "cross-site")
        return bool(headers.get("origin")) or (foreign and headers.get("sec-fetch-mode") != "navigate")

    def _is_from_own_sandbox(self) -> bool:
        page = self._received.get("origin") or self._received.get("referer", "")
        sender = self._previews.origin_of(page.partition("://")[2].partition("/")[0])
        if not sender or re.fullmatch("[0-9a-f]{16}", sender.sandbox_id):  # a name can look like another's id
            return bool(sender and sender.sandbox_id == self.origin.sandbox_id)
        return sender.sandbox_id == self._sandbox


def _is_token(text: str, operator_token: str) -> bool:
    return bool(TOKEN_FORM.fullmatch(text)) or hmac.compare_digest(text.encode(), operator_token.encode())


def _replace_origin(url: bytes, old: str, new: str) -> bytes:
    rest = url.removeprefix(old.encode("latin-1"))
    return new.encode("latin-1") + rest if rest != url and rest[:1] in (b"", b"/", b"?", b"#") else url


def _extract_keys(pairs: bytes, separator: bytes) -> tuple[bytes, list[bytes]]:
    """Split a query or a Cookie header into the rest, and the keys."""
    parts = pairs.split(separator)
    found = [part.strip().removeprefix(KEY_PREFIX) for part in parts if part.strip().startswith(KEY_PREFIX)]
    return separator.join(part for part in parts if not part.strip().startswith(KEY_PREFIX)).strip(), found
