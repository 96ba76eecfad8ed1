"""Commands."""

import base64
import uuid
from collections.abc import Sequence
from signal import Signals
from typing import Any, TypedDict, Unpack

from ...models import (
    CommandInfo,
    CommandState,
    CommandSummary,
    Encoding,
    ExecEvent,
    ExecResult,
    Page,
    check_name,
)
from ..events import exec_events, followed_events
from ..methods import Data, as_content, call, nothing, paged, reply, streamed, with_json
from ..transport import Call, Request, Stream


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


class CommandCalls:
    _path: str

    @call
    def exec(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Call[ExecResult]:
        """Run bash text, or a program with its arguments. A non-zero exit code is no error: see `check`."""
        return Call(self._exec(command, {**options}), reply(ExecResult))

    @streamed
    def stream(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Stream[ExecEvent]:
        """As `exec`, yielding a StartEvent, all output as it comes, and an ExitEvent."""
        return exec_events(self._exec(command, {**options}))

    @call
    def spawn(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Call[CommandInfo]:
        """Start a command in the background, with no timeout unless one is given."""
        return Call(self._exec(command, {**options, "background": True}), reply(CommandInfo))

    @call
    def command(self, id: str, *, encoding: Encoding = "utf-8", wake: bool = True) -> Call[CommandInfo]:
        """The state and output so far of a command of the last day."""
        return Call(
            Request("GET", self._command(id), {"encoding": encoding, "wake": wake}), reply(CommandInfo)
        )

    @call
    def signal(self, id: str, signal: str | Signals = "SIGTERM") -> Call[CommandInfo]:
        """Signal a command and all that it started."""
        body = {"signal": signal.name if isinstance(signal, Signals) else signal}
        return Call(
            with_json("POST", f"{self._command(id)}/signal", body, repeatable=False), reply(CommandInfo)
        )

    @call
    def write_stdin(
        self, id: str, data: Data, *, close: bool = False, offset: int | None = None
    ) -> Call[None]:
        """For a command with `keep_stdin_open`. With `offset`, bytes that it has had are skipped."""
        path, params = f"{self._command(id)}/stdin", {"close": close, "offset": offset}
        return Call(Request("POST", path, params, as_content(data), repeatable=offset is not None), nothing)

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
        params = {"timeout": timeout, "encoding": encoding}
        return Call(Request("GET", f"{self._command(id)}/wait", params, patient=True), reply(CommandInfo))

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
        return followed_events(Request("GET", f"{self._command(id)}/output", params, patient=True))

    def _exec(self, command: str | Sequence[str], body: dict[str, Any]) -> Request:
        body |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
        body["id"] = body.get("id") or uuid.uuid4().hex  # what makes a retry safe
        stdin = body.get("stdin", "")
        if isinstance(stdin, bytes):
            body.setdefault("encoding", "base64")
        if body.get("encoding") == "base64":
            body["stdin"] = base64.b64encode(stdin.encode() if isinstance(stdin, str) else stdin).decode()
        elif isinstance(stdin, bytes):
            body["stdin"] = stdin.decode(errors="surrogateescape")  # the daemon names what is not UTF-8
        return with_json("POST", f"{self._path}/exec", body)

    def _command(self, id: str) -> str:
        return f"{self._path}/commands/{check_name(id, 'command id')}"
