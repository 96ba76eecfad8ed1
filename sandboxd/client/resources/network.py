"""A sandbox's methods for secrets, previews and the connection log. None of them wakes the sandbox."""

from __future__ import annotations

from typing import Literal
from urllib.parse import urlencode

from ... import models
from ...names import check_name
from ..methods import call, json_request, no_content, page_items, paged, parse_as
from ..transport import Call, Request


class NetworkMethods:
    _path: str

    @paged
    def connections(
        self, *, outcome: Literal["allowed", "refused", "failed"] | None = None
    ) -> Call[models.Page[models.Connection]]:
        """Iterate over the last 1000 connections that the sandbox made or attempted, newest first."""
        request = Request("GET", f"{self._path}/connections", {"outcome": outcome})
        return Call(request, parse_as(models.Page[models.Connection]))

    @call
    def set_secret(self, name: str, *, domain: str, value: str, header: str = "Authorization") -> Call[None]:
        """Add or update a secret: a header that the proxy adds to HTTPS requests for one domain."""
        body = {"domain": domain, "header": header, "value": value}
        return Call(json_request("PUT", self._secret_path(name), body), no_content)

    @call
    def delete_secret(self, name: str) -> Call[None]:
        """Delete a secret, so that the proxy stops adding its header."""
        return Call(Request("DELETE", self._secret_path(name), idempotent=False), no_content)

    @call
    def expose(self, port: int, *, public: bool = False, host: str | None = None) -> Call[models.Preview]:
        """Expose a port at a URL. A request to that URL wakes the sandbox.

        `host` is the `Host` header that the app sees. Give "localhost" for an app that refuses other names.
        """
        body = {"public": public, "host": host} if host else {"public": public}
        request = json_request("PUT", f"{self._path}/ports/{int(port)}", body)
        return Call(request, parse_as(models.Preview))

    @call
    def unexpose(self, port: int) -> Call[None]:
        """Stop exposing a port. Its link stops working permanently."""
        return Call(Request("DELETE", f"{self._path}/ports/{int(port)}", idempotent=False), no_content)

    @call
    def ports(self) -> Call[list[models.Preview]]:
        """Return the exposed ports, with their URLs."""
        return Call(Request("GET", f"{self._path}/ports"), page_items(models.Page[models.Preview]))

    def _port_route(self, port: int) -> tuple[str, str]:
        """Return a tunnel's path, and what errors call its other end."""
        return f"{self._path}/ports/{int(port)}/connect", f"port {port} of the sandbox"

    def _ssh_route(self, key: str, user: str | None) -> tuple[str, str]:
        query = urlencode({"key": key.strip()} | ({"user": user} if user else {}))
        return f"{self._path}/ssh/connect?{query}", "the sandbox's sshd"

    def _secret_path(self, name: str) -> str:
        return f"{self._path}/secrets/" + check_name(name, "secret's name")
