"""A sandbox's methods for services and terminals."""

from __future__ import annotations

import os
from typing import TypedDict, Unpack

from ... import models
from ...names import check_name
from ..events import as_models, log_events
from ..methods import call, json_request, no_content, page_items, parse_as, streamed
from ..transport import Call, Request, Stream


class TerminalOptions(TypedDict, total=False):
    command: str | None
    argv: list[str] | None
    cwd: str | None
    env: dict[str, str]
    user: str | None
    cols: int
    rows: int


class ProgramMethods:
    _path: str

    @call
    def services(self) -> Call[list[models.ServiceInfo]]:
        """Return the services with their states. This never wakes the sandbox.

        To add, change or remove services, use `update(services=...)`.
        """
        return Call(Request("GET", f"{self._path}/services"), page_items(models.Page[models.ServiceInfo]))

    @call
    def restart_service(self, name: str) -> Call[models.ServiceInfo]:
        """Stop a service gracefully, and start it again."""
        request = Request("POST", f"{self._service_path(name)}/restart", idempotent=False)
        return Call(request, parse_as(models.ServiceInfo))

    @streamed
    def service_logs(
        self,
        name: str,
        *,
        offset: int = 0,
        follow: bool = False,
        encoding: models.Encoding = "utf-8",
        wake: bool = True,
    ) -> Stream[models.OutputEvent]:
        """Iterate over a service's stored output from byte `offset` on. `follow` waits for more.

        With `wake=False`, this does not start the sandbox or reset its idle timer.
        """
        params = {"offset": offset, "follow": follow, "encoding": encoding, "wake": wake}
        return as_models(
            log_events(Request("GET", f"{self._service_path(name)}/logs", params, survives_restart=follow))
        )

    @call
    def open_terminal(
        self, id: str | None = None, **options: Unpack[TerminalOptions]
    ) -> Call[models.TerminalInfo]:
        """Start a shell or a command on a PTY, unless a terminal with this id is already running.

        Pass the result's `id` to `attach` to connect to it.
        """
        path = self._terminal_path(id or os.urandom(16).hex()[:8])
        # Not idempotent with a command: if that had already ended, a retry would run it again.
        request = json_request(
            "PUT", path, options, idempotent=not (options.get("command") or options.get("argv"))
        )
        return Call(request, parse_as(models.TerminalInfo))

    @call
    def terminals(self) -> Call[list[models.TerminalInfo]]:
        """Return the sandbox's terminals, newest first. This never wakes the sandbox."""
        return Call(Request("GET", f"{self._path}/terminals"), page_items(models.Page[models.TerminalInfo]))

    @call
    def close_terminal(self, id: str) -> Call[None]:
        """Close a terminal, and end all of its processes."""
        return Call(Request("DELETE", self._terminal_path(id), idempotent=False), no_content)

    def _service_path(self, name: str) -> str:
        return f"{self._path}/services/" + check_name(name, "service's name")

    def _terminal_path(self, id: str) -> str:
        return f"{self._path}/terminals/{check_name(id, 'terminal id')}"
