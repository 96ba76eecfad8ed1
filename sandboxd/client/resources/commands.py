"""Commands."""

import base64
import uuid
from collections.abc import Sequence
from signal import Signals
from typing import Any, TypedDict, Unpack

from ...errors import CommandInterruptedError, SandboxdError
from ...models import (
    CommandInfo,
    CommandState,
    CommandSummary,
    Encoding,
    ExecEvent,
    ExecRequest,
    ExecResult,
    Page,
    check_name,
)
from ..events import command_events, resumable_events
from ..methods import (
    Data,
    Steps,
    as_content,
    call,
    json_request,
    no_content,
    paged,
    reply,
    stepwise,
    streamed,
)
from ..transport import Call, Request, Stream

MAX_INLINE_STDIN = 1 << 20  # even if all of it is escaped, it fits in a JSON body


class ExecOptions(TypedDict, total=False):
    cwd: str | None
    env: dict[str, str]
    user: str | None
    stdin: str | bytes
    keep_stdin_open: bool
    timeout: float | None
    shell: str | None
    encoding: Encoding
    max_output: int
    id: str | None


class CommandMethods:
    _path: str

    @stepwise
    def exec(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Steps[ExecResult]:
        """Run bash text, or a program with its arguments. A non-zero exit code is no error: see `check`."""
        if isinstance(stdin := options.get("stdin"), str | bytes) and len(stdin) > MAX_INLINE_STDIN:
            return (yield from self._exec_with_large_stdin(command, {**options}))
        result: ExecResult = yield Call(self._exec_request(command, {**options}), reply(ExecResult))
        return result

    @streamed
    def stream(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Stream[ExecEvent]:
        """As `exec`, yielding a StartEvent, all output as it comes, and an ExitEvent.

        Outlasts a restart of the daemon.
        """
        body: dict[str, Any] = {**options}
        start = self._exec_request(command, body)  # which fills in the id and the encoding
        start.survives_restart_once_sent = True
        params = {"follow": True, "rejoin": True, "encoding": body.get("encoding")}
        output = Request("GET", f"{self._path}/commands/{body['id']}/output", params, survives_restart=True)
        return command_events(start, output)

    @call
    def spawn(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Call[CommandInfo]:
        """Start a command in the background, with no timeout unless one is given."""
        return Call(self._exec_request(command, {**options, "background": True}), reply(CommandInfo))

    @call
    def command(self, id: str, *, encoding: Encoding = "utf-8", wake: bool = True) -> Call[CommandInfo]:
        """The state and output so far of a command of the last day."""
        return Call(
            Request("GET", self._command_path(id), {"encoding": encoding, "wake": wake}), reply(CommandInfo)
        )

    @call
    def signal(self, id: str, signal: str | Signals = "SIGTERM") -> Call[CommandInfo]:
        """Signal a command and all that it started."""
        body = {"signal": signal.name if isinstance(signal, Signals) else signal}
        return Call(
            json_request("POST", f"{self._command_path(id)}/signal", body, idempotent=False),
            reply(CommandInfo),
        )

    @call
    def write_stdin(
        self, id: str, data: Data, *, close: bool = False, offset: int | None = None
    ) -> Call[None]:
        """For a command with `keep_stdin_open`. With `offset`, bytes that it has had are skipped."""
        return self._write_stdin(id, data, close, offset)

    @paged
    def commands(
        self, *, state: CommandState | None = None, background: bool | None = None, wake: bool = True
    ) -> Call[Page[CommandSummary]]:
        """Those of the last day, newest first."""
        params = {"state": state, "background": background, "wake": wake}
        return Call(Request("GET", f"{self._path}/commands", params), reply(Page[CommandSummary]))

    @call
    def wait(
        self, id: str, *, timeout: float | None = None, encoding: Encoding = "utf-8"
    ) -> Call[CommandInfo]:
        """The command once it has ended, or as it is after `timeout`. Outlasts a restart of the daemon."""
        return self._wait(id, timeout, encoding)

    @streamed
    def output(
        self,
        id: str,
        *,
        stdout_offset: int = 0,
        stderr_offset: int = 0,
        follow: bool = True,
        encoding: Encoding = "utf-8",
    ) -> Stream[ExecEvent]:
        """A command's events from those bytes on, as from `stream`. Outlasts a restart of the daemon."""
        offsets = {"stdout_offset": stdout_offset, "stderr_offset": stderr_offset}
        params = offsets | {"follow": follow, "encoding": encoding}
        return resumable_events(
            Request("GET", f"{self._command_path(id)}/output", params, survives_restart=True)
        )

    def _exec_request(self, command: str | Sequence[str], body: dict[str, Any]) -> Request:
        body |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
        body["id"] = body.get("id") or uuid.uuid4().hex  # what makes a retry safe
        stdin = body.get("stdin", "")
        if isinstance(stdin, bytes):
            body.setdefault("encoding", "base64")
        if body.get("encoding") == "base64":
            body["stdin"] = base64.b64encode(stdin.encode() if isinstance(stdin, str) else stdin).decode()
        elif isinstance(stdin, bytes):
            body["stdin"] = stdin.decode(errors="surrogateescape")  # the daemon names what is not UTF-8
        return json_request("POST", f"{self._path}/exec", body)

    def _exec_with_large_stdin(self, command: str | Sequence[str], body: dict[str, Any]) -> Steps[ExecResult]:
        """Input that no JSON body could hold follows the command as raw bytes."""
        if isinstance(stdin := body.pop("stdin"), bytes):
            body.setdefault("encoding", "base64")
        data, close = as_content(stdin), not body.get("keep_stdin_open")
        body.setdefault("timeout", ExecRequest.model_fields["timeout"].default)
        body |= {"background": True, "keep_stdin_open": True}
        info: CommandInfo = yield Call(self._exec_request(command, body), reply(CommandInfo))
        try:
            yield self._write_stdin(info.id, data, close, 0)
        except SandboxdError as error:
            if error.code != "stdin_closed":  # a command need not read its input
                raise
        info = yield self._wait(info.id, None, info.encoding)
        if info.state != "finished":
            raise CommandInterruptedError("interrupted", "The command was cut off by the end of its session.")
        return ExecResult.model_validate(info, from_attributes=True)

    def _write_stdin(self, id: str, data: Data, close: bool, offset: int | None) -> Call[None]:
        path, params = f"{self._command_path(id)}/stdin", {"close": close, "offset": offset}
        has_offset = offset is not None
        request = Request(
            "POST", path, params, as_content(data), idempotent=has_offset, survives_restart=has_offset
        )
        return Call(request, no_content)

    def _wait(self, id: str, timeout: float | None, encoding: Encoding) -> Call[CommandInfo]:
        params = {"timeout": timeout, "encoding": encoding}
        return Call(
            Request("GET", f"{self._command_path(id)}/wait", params, survives_restart=True),
            reply(CommandInfo),
        )

    def _command_path(self, id: str) -> str:
        return f"{self._path}/commands/{check_name(id, 'command id')}"
