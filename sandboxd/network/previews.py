"""Gives each exposed port its URL, and the key that opens it if it is private."""

import base64
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..guest.protocol.layout import PROXY, REDIRECTED_TCP
from ..guest.protocol.wire import Channel, Refusal
from ..models import Preview
from ..names import HOST_LABEL
from .keys import Keys

KEY_NAME = "sandboxd_key"  # the name of both the query parameter and the cookie
EVERY_PORT = 0  # exposing this port exposes all that are not exposed themselves
GUEST_PORTS = (PROXY[1], REDIRECTED_TCP[1])  # a visitor must never get the sandbox's network and secrets


class PreviewOrigin(NamedTuple):
    """Identifies one exposed port. Each has a web origin of its own."""

    sandbox_id: str
    """In what `origin_of` returns, this can also be the sandbox's name."""
    port: int


def new_exposure() -> dict[str, Any]:
    """Return what is stored about a newly exposed port, besides the request."""
    return {"nonce": secrets.token_hex(8), "same_site": True}


def exposure_of(ports: Mapping[str, Any], port: int) -> dict[str, Any] | None:
    """Return how a port is exposed, by itself or as one of all ports."""
    if not 0 < port < 65536:
        return None
    if exposed := ports.get(str(port)):
        return dict(exposed)
    if port in GUEST_PORTS or not (every := ports.get(str(EVERY_PORT))):
        return None
    return dict(every) | {"every_port": True}


def still_admits(before: Mapping[str, Any], now: Mapping[str, Any] | None) -> bool:
    """Return whether everyone who could use a port with the settings `before` still can with `now`."""
    return bool(now and (now["public"] or (not before["public"] and now["nonce"] == before["nonce"])))


class Previews:
    """Maps exposed ports to URLs and back, and tracks the open connections of their visitors."""

    def __init__(self, template: str, keys: Keys) -> None:
        self._template, self._keys = template.rstrip("/"), keys
        self.scheme = urlsplit(template).scheme
        domain = re.escape(str(urlsplit(template).hostname)[1:])
        self._is_local = self.scheme == "http" and urlsplit(template).hostname == "*.localhost"
        dotted = r"\.(?=[0-9a-f]{16}\.)" if self._is_local else "-"
        self._host = re.compile(rf"(?i)([0-9]{{1,5}})(?:-|{dotted})({HOST_LABEL}){domain}\.?(:[0-9]+)?")
        self.domain = urlsplit(template).netloc.removeprefix("*.")
        self._visits: dict[Channel, PreviewOrigin] = {}

    @contextmanager
    def track_visitor(self, origin: PreviewOrigin, channel: Channel) -> Iterator[None]:
        """Track a visitor's channel during this block, so that `revoke` can cut it off."""
        self._visits[channel] = origin
        try:
            yield
        finally:
            del self._visits[channel]

    def revoke(self, sandbox_id: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Cut off the visitors of each port that was closed, made private, or given a new key."""
        for channel, (visited, port) in self._visits.items():
            exposed = exposure_of(before, port) if visited == sandbox_id else None
            if exposed and not still_admits(exposed, exposure_of(now, port)):
                channel.fail(Refusal("port_closed", "The preview was closed, or made private."))

    def origin_of(self, host: str) -> PreviewOrigin | None:
        """Return the port that a Host header names, or None if it is not a preview's host."""
        match = self._host.fullmatch(host)
        return PreviewOrigin(match[2].lower(), int(match[1])) if match else None

    def url(self, origin: PreviewOrigin, exposed: Mapping[str, Any]) -> str:
        """Return a port's URL. Its host is PORT-ID, which a wildcard certificate covers, or locally PORT.ID.

        Browsers treat each name directly under `localhost` as a separate site, and send no cookies between
        sites. PORT.ID makes a sandbox's ports one site. Ports that version 0.1 exposed keep their URL.
        """
        separator = "." if self._is_local and exposed.get("same_site") else "-"
        return self._template.replace("*", f"{origin.port}{separator}{origin.sandbox_id}")

    def key(self, origin: PreviewOrigin, exposed: Mapping[str, Any]) -> str:
        """Derive a private port's key. It changes with the nonce, when the port is exposed again."""
        port = EVERY_PORT if exposed.get("every_port") else origin.port
        key = self._keys.derive("preview", origin.sandbox_id, port, exposed["nonce"])
        return base64.urlsafe_b64encode(key[:24]).decode()

    def describe(self, origin: PreviewOrigin, exposed: Mapping[str, Any]) -> Preview:
        url, key = self.url(origin, exposed), None if exposed["public"] else self.key(origin, exposed)
        link = f"{url}/?{KEY_NAME}={key}" if key else url
        return Preview(
            port=origin.port, url=url, public=not key, key=key, link=link, host=exposed.get("host")
        )
