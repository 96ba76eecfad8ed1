"""A sandbox's methods for running commands, and for following and controlling them by id."""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from signal import Signals
from typing import Any, TypedDict, Unpack

from ... import models
from ...errors import CommandInterruptedError, SandboxdError
from ...names import check_name
from ..events import Event, as_models, command_events, resumable_events
from ..methods import (
    Data,
    Steps,
    as_content,
    call,
    json_request,
    no_content,
    paged,
    parse_as,
    stepwise,
    streamed,
)
from ..transport import Call, Request, Stream

MAX_INLINE_STDIN = 1 << 20  # fits in a JSON body even if every character is escaped


class ExecOptions(TypedDict, total=False):
    """The options of `exec`, `stream` and `spawn`. docs/reference/commands.md describes each."""

    cwd: str | None
    env: dict[str, str]
    user: str | None
    stdin: str | bytes
    keep_stdin_open: bool
    timeout: float | None
    shell: str | None
    encoding: models.Encoding
    max_output: int
    id: str | None
    internal: bool


class CommandMethods:
    _path: str

    @stepwise
    def exec(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Steps[models.ExecResult]:
        """Run a command, and return its result when it ends.

        `command` is a bash script, or a list of a program and its arguments. A non-zero exit code raises no
        error: call the result's `check` for that.
        """
        if isinstance(stdin := options.get("stdin"), str | bytes) and len(stdin) > MAX_INLINE_STDIN:
            return (yield from self._exec_with_large_stdin(command, {**options}))
        result: models.ExecResult = yield Call(
            self._exec_request(command, {**options}), parse_as(models.ExecResult)
        )
        return result

    @streamed
    def stream(
        self, command: str | Sequence[str], **options: Unpack[ExecOptions]
    ) -> Stream[models.ExecEvent]:
        """Run a command, and yield a StartEvent, its output as it arrives, and an ExitEvent.

        The arguments are those of `exec`. The stream survives a restart of the daemon.
        """
        return as_models(self._stream_command(command, {**options}))

    @streamed
    def stream_json(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Stream[Event]:
        """Do as `stream` does, but yield each event as a dict. A short program then starts 0.2 s sooner."""
        return self._stream_command(command, {**options})

    @call
    def spawn(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Call[models.CommandInfo]:
        """Start a command in the background, with no timeout unless one is given."""
        return Call(
            self._exec_request(command, {**options, "background": True}), parse_as(models.CommandInfo)
        )

    @call
    def command(
        self, id: str, *, encoding: models.Encoding = "utf-8", wake: bool = True
    ) -> Call[models.CommandInfo]:
        """Return a command's state and its output so far. Commands are remembered for a day.

        With `wake=False`, this does not start the sandbox or reset its idle timer.
        """
        request = Request("GET", self._command_path(id), {"encoding": encoding, "wake": wake})
        return Call(request, parse_as(models.CommandInfo))

    @call
    def signal(self, id: str, signal: str | Signals = "SIGTERM") -> Call[models.CommandInfo]:
        """Send a signal to a command and all processes that it started."""
        body = {"signal": signal.name if isinstance(signal, Signals) else signal}
        request = json_request("POST", f"{self._command_path(id)}/signal", body, idempotent=False)
        return Call(request, parse_as(models.CommandInfo))

    @call
    def write_stdin(
        self, id: str, data: Data, *, close: bool = False, offset: int | None = None
    ) -> Call[None]:
        """Send input to a command that was started with `keep_stdin_open`. `close` then ends its input.

        `offset` is the position of `data` in the whole input. Bytes that the command already has are then
        skipped, which makes a retry safe.
        """
        return self._write_stdin(id, data, close, offset)

    @paged
    def commands(
        self, *, state: models.CommandState | None = None, background: bool | None = None, wake: bool = True
    ) -> Call[models.Page[models.CommandSummary]]:
        """Iterate over the commands of the last day, newest first."""
        params = {"state": state, "background": background, "wake": wake}
        return Call(
            Request("GET", f"{self._path}/commands", params), parse_as(models.Page[models.CommandSummary])
        )

    @call
    def wait(
        self, id: str, *, timeout: float | None = None, encoding: models.Encoding = "utf-8"
    ) -> Call[models.CommandInfo]:
        """Wait for a command to end, and return its state and output.

        After `timeout` seconds, this returns the command as it is then. The wait survives a restart of the
        daemon.
        """
        return self._wait(id, timeout, encoding)

    @streamed
    def output(
        self,
        id: str,
        *,
        stdout_offset: int = 0,
        stderr_offset: int = 0,
        follow: bool = True,
        encoding: models.Encoding = "utf-8",
    ) -> Stream[models.ExecEvent]:
        """Yield the events of an earlier command, as `stream` does, from the given byte offsets on.

        With `follow`, this continues until the command ends. It survives a restart of the daemon.
        """
        offsets = {"stdout_offset": stdout_offset, "stderr_offset": stderr_offset}
        params = offsets | {"follow": follow, "encoding": encoding}
        request = Request("GET", f"{self._command_path(id)}/output", params, survives_restart=True)
        return as_models(resumable_events(request))

    def _stream_command(self, command: str | Sequence[str], body: dict[str, Any]) -> Stream[Event]:
        start = self._exec_request(command, body)  # this adds the id and encoding to `body`
        start.survives_restart_once_sent = True
        params = {"follow": True, "rejoin": True, "encoding": body.get("encoding")}
        output = Request("GET", f"{self._path}/commands/{body['id']}/output", params, survives_restart=True)
        return command_events(start, output)

    def _exec_request(self, command: str | Sequence[str], body: dict[str, Any]) -> Request:
        """Build the request that runs a command. This completes `body` in place."""
        body |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
        body["id"] = body.get("id") or os.urandom(16).hex()  # an id never runs twice, so a retry is safe
        stdin = body.get("stdin", "")
        if isinstance(stdin, bytes):
            body.setdefault("encoding", "base64")
        if body.get("encoding") == "base64":
            body["stdin"] = base64.b64encode(stdin.encode() if isinstance(stdin, str) else stdin).decode()
        elif isinstance(stdin, bytes):
            body["stdin"] = stdin.decode(errors="surrogateescape")  # the daemon reports invalid UTF-8
        return json_request("POST", f"{self._path}/exec", body)

    def _exec_with_large_stdin(
        self, command: str | Sequence[str], body: dict[str, Any]
    ) -> Steps[models.ExecResult]:
        """Run a command whose input is too large for JSON: start it, send the raw input, and wait."""
        if isinstance(stdin := body.pop("stdin"), bytes):
            body.setdefault("encoding", "base64")
        data, close = as_content(stdin), not body.get("keep_stdin_open")
        body.setdefault("timeout", models.ExecRequest.model_fields["timeout"].default)
        body |= {"background": True, "keep_stdin_open": True}
        info: models.CommandInfo = yield Call(self._exec_request(command, body), parse_as(models.CommandInfo))
        try:
            yield self._write_stdin(info.id, data, close, 0)
        except SandboxdError as error:
            if error.code != "stdin_closed":  # a command need not read its input
                raise
        info = yield self._wait(info.id, None, info.encoding)
        if info.state != "finished":
            raise CommandInterruptedError("interrupted", "The command was cut off by the end of its session.")
        return models.ExecResult.model_validate(info, from_attributes=True)

    def _write_stdin(self, id: str, data: Data, close: bool, offset: int | None) -> Call[None]:
        path, params = f"{self._command_path(id)}/stdin", {"close": close, "offset": offset}
        safe = offset is not None  # with an offset, a retry cannot send bytes twice
        request = Request("POST", path, params, as_content(data), idempotent=safe, survives_restart=safe)
        return Call(request, no_content)

    def _wait(self, id: str, timeout: float | None, encoding: models.Encoding) -> Call[models.CommandInfo]:
        params = {"timeout": timeout, "encoding": encoding}
        request = Request("GET", f"{self._command_path(id)}/wait", params, survives_restart=True)
        return Call(request, parse_as(models.CommandInfo))

    def _command_path(self, id: str) -> str:
        return f"{self._path}/commands/{check_name(id, 'command id')}"
