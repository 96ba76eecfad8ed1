"""Who may use a preview, and their request without what proved it."""

import hmac
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from ...access import TOKEN_FORM
from ...errors import PermissionDeniedError, UnauthorizedError
from ...network.previews import KEY_NAME, Origin, Previews

KEY_HEADER = b"sandboxd-key"
COOKIE_SECONDS = 365 * 24 * 3600
OURS = KEY_NAME.encode() + b"="


class Visit:
    def __init__(
        self, scope: Scope, previews: Previews, origin: Origin, exposed: Mapping[str, Any], token: str
    ) -> None:
        self.scope, self.origin = scope, origin
        self.only_reads = scope.get("method", "GET") in ("GET", "HEAD", "OPTIONS")
        self._previews, self.exposed, self._given = previews, exposed, Headers(scope=scope)
        self._has_token = False
        self.limited_token: str | None = None
        """Any that looks like one of ours, good or not."""
        self._keys: list[bytes] = []
        self._cookies: list[bytes] = []
        query, self._linked = _without_ours(scope["query_string"], b"&")
        self.target: bytes = scope["raw_path"] + (query and b"?" + query)
        self.headers: list[tuple[bytes, bytes]] = []
        for name, value in scope["headers"]:
            if name == b"cookie":
                value, found = _without_ours(value, b";")
                self._cookies += found
            if name == KEY_HEADER:
                self._keys.append(value)
            elif name == b"authorization" and hmac.compare_digest(
                value.partition(b" ")[2].strip(), token.encode()
            ):
                self._has_token = True
            elif name == b"authorization" and (form := TOKEN_FORM.search(value.decode("latin-1"))):
                self.limited_token = form[0]
            elif value or name != b"cookie":
                self.headers.append((name, value))
        forwarded = {
            "for": (scope["client"] or [""])[0],
            "host": self._given["host"],
            "proto": previews.scheme,
        }
        for part, text in forwarded.items():
            if f"x-forwarded-{part}" not in self._given:  # by the operator's own proxy
                self.headers.append((f"x-forwarded-{part}".encode(), text.encode("latin-1")))

    def admit(self) -> Response | None:
        """For a browser that came by the link: the way to the same page, with the key in a cookie."""
        if self.exposed["public"] or self._has_token:
            return None
        key = self._previews.key(self.origin, self.exposed)

        def among(given: list[bytes]) -> bool:
            return any(hmac.compare_digest(each, key.encode()) for each in given)

        if among(self._linked) and self.only_reads and "text/html" in self._given.get("accept", ""):
            place = f"//{self._given['host']}{self.target.decode('latin-1')}"
            response = RedirectResponse(place, 303, {"cache-control": "no-store"})
            secure = self._previews.scheme == "https"
            response.set_cookie(KEY_NAME, key, COOKIE_SECONDS, secure=secure, httponly=True)
            return response
        if among(self._linked + self._keys):
            return None
        if not among(self._cookies):
            raise UnauthorizedError(
                "unauthorized",
                "This preview is private. Open the link that `sandboxd expose` printed, or send its key "
                "in the header Sandboxd-Key.",
            )
        if self._is_from_elsewhere():
            raise PermissionDeniedError(
                "cross_origin", "A page of another site may not use a private preview."
            )
        return None

    def _is_from_elsewhere(self) -> bool:
        """Browsers send the cookie from all sites under one domain, which includes other sandboxes' pages."""
        given = self._given
        if not (page := given.get("origin")):  # an image or a script comes without
            foreign = given.get("sec-fetch-site") in ("same-site", "cross-site")
            if not foreign or given.get("sec-fetch-mode") == "navigate":
                return False
            page = given.get("referer", "")
        sender = self._previews.origin_of(page.partition("://")[2].partition("/")[0])
        return not sender or sender.sandbox_id != self.origin.sandbox_id


def _without_ours(pairs: bytes, separator: bytes) -> tuple[bytes, list[bytes]]:
    parts = pairs.split(separator)
    found = [part.strip().removeprefix(OURS) for part in parts if part.strip().startswith(OURS)]
    return separator.join(part for part in parts if not part.strip().startswith(OURS)).strip(), found
