"""A sandbox's methods for services and terminals."""

import uuid
from typing import TypedDict, Unpack

from ...models import Encoding, OutputEvent, Page, ServiceInfo, TerminalInfo, check_name
from ..events import log_events
from ..methods import call, json_request, no_content, page_items, parse_as, streamed
from ..transport import Call, Request, Stream


class TerminalOptions(TypedDict, total=False):
    command: str | None
    cwd: str | None
    env: dict[str, str]
    user: str | None
    cols: int
    rows: int


class ProgramMethods:
    _path: str

    @call
    def services(self) -> Call[list[ServiceInfo]]:
        """Return the services with their states. This never wakes the sandbox.

        To add, change or remove services, use `update(services=...)`.
        """
        return Call(Request("GET", f"{self._path}/services"), page_items(Page[ServiceInfo]))

    @call
    def restart_service(self, name: str) -> Call[ServiceInfo]:
        """Stop a service gracefully, and start it again."""
        request = Request("POST", f"{self._service_path(name)}/restart", idempotent=False)
        return Call(request, parse_as(ServiceInfo))

    @streamed
    def service_logs(
        self,
        name: str,
        *,
        offset: int = 0,
        follow: bool = False,
        encoding: Encoding = "utf-8",
        wake: bool = True,
    ) -> Stream[OutputEvent]:
        """Iterate over a service's stored output from byte `offset` on. `follow` waits for more.

        With `wake=False`, this does not start the sandbox or reset its idle timer.
        """
        params = {"offset": offset, "follow": follow, "encoding": encoding, "wake": wake}
        return log_events(Request("GET", f"{self._service_path(name)}/logs", params, survives_restart=follow))

    @call
    def open_terminal(self, id: str | None = None, **options: Unpack[TerminalOptions]) -> Call[TerminalInfo]:
        """Start a shell or a command on a PTY, unless a terminal with this id is already running.

        Pass the result's `id` to `attach` to connect to it.
        """
        path = self._terminal_path(id or uuid.uuid4().hex[:8])
        # Not idempotent with a command: if that had already ended, a retry would run it again.
        request = json_request("PUT", path, options, idempotent=not options.get("command"))
        return Call(request, parse_as(TerminalInfo))

    @call
    def terminals(self) -> Call[list[TerminalInfo]]:
        """Return the sandbox's terminals, newest first. This never wakes the sandbox."""
        return Call(Request("GET", f"{self._path}/terminals"), page_items(Page[TerminalInfo]))

    @call
    def close_terminal(self, id: str) -> Call[None]:
        """Close a terminal, and end all of its processes."""
        return Call(Request("DELETE", self._terminal_path(id), idempotent=False), no_content)

    def _service_path(self, name: str) -> str:
        return f"{self._path}/services/" + check_name(name, "service's name")

    def _terminal_path(self, id: str) -> str:
        return f"{self._path}/terminals/{check_name(id, 'terminal id')}"
