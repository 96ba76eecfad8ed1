"""Secrets, previews and the log of connections. None of these wakes the sandbox."""

from typing import Literal

from ...models import Connection, Page, Preview, check_name
from ..methods import call, listed, nothing, paged, reply, with_json
from ..transport import Call, Request


class NetworkCalls:
    _path: str

    @paged
    def connections(
        self, *, outcome: Literal["allowed", "refused", "failed"] | None = None
    ) -> Call[Page[Connection]]:
        """The last 1000 that the sandbox made or tried, newest first."""
        return Call(
            Request("GET", f"{self._path}/connections", {"outcome": outcome}), reply(Page[Connection])
        )

    @call
    def set_secret(self, name: str, *, domain: str, value: str, header: str = "Authorization") -> Call[None]:
        """Have the proxy add a header to HTTPS requests for one domain. Also gives a secret a new value."""
        body = {"domain": domain, "header": header, "value": value}
        return Call(with_json("PUT", self._secret(name), body), nothing)

    @call
    def delete_secret(self, name: str) -> Call[None]:
        return Call(Request("DELETE", self._secret(name), repeatable=False), nothing)

    @call
    def expose(self, port: int, *, public: bool = False) -> Call[Preview]:
        """Give a port a URL. A request there wakes the sandbox."""
        return Call(with_json("PUT", f"{self._path}/ports/{int(port)}", {"public": public}), reply(Preview))

    @call
    def unexpose(self, port: int) -> Call[None]:
        return Call(Request("DELETE", f"{self._path}/ports/{int(port)}", repeatable=False), nothing)

    @call
    def ports(self) -> Call[list[Preview]]:
        return Call(Request("GET", f"{self._path}/ports"), listed(Page[Preview]))

    def _secret(self, name: str) -> str:
        return f"{self._path}/secrets/" + check_name(name, "secret's name")
