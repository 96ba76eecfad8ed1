"""A handle on one sandbox. It holds only the name, so it stays good across stops and restarts."""

import base64
import uuid
from collections.abc import Sequence
from signal import Signals
from typing import Any, TypedDict, Unpack

from ..errors import InvalidRequestError
from ..models import (
    ChangeArguments,
    CommandInfo,
    Encoding,
    ExecEvent,
    ExecResult,
    Page,
    PathVersion,
    RestoreResult,
    RollbackResult,
    SandboxInfo,
    SessionInfo,
    SnapshotInfo,
    WrittenFile,
    check_name,
)
from .events import exec_events
from .methods import (
    Awaiting,
    Blocking,
    Data,
    as_content,
    call,
    nothing,
    paged,
    raw,
    reply,
    streamed,
    with_json,
)
from .transport import AsyncTransport, Call, Request, Stream, Transport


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


class _SandboxCalls:
    def __init__(self, name: str, created: bool) -> None:
        self.name = check_name(name)
        self.created = created
        """Whether the call that gave this handle made the sandbox."""
        self._path = f"/sandboxes/{name}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @call
    def info(self) -> Call[SandboxInfo]:
        """State and settings. Never wakes the sandbox."""
        return Call(Request("GET", self._path), reply(SandboxInfo))

    @call
    def update(self, **changes: Unpack[ChangeArguments]) -> Call[SandboxInfo]:
        """Change the settings given. `env` and `labels` are replaced whole."""
        return Call(with_json("PATCH", self._path, changes), reply(SandboxInfo))

    @call
    def stop(self, *, evict: bool = False) -> Call[SandboxInfo]:
        """Snapshot and stop; returns once that is durable. `evict` also removes the container."""
        return Call(with_json("POST", f"{self._path}/stop", {"evict": evict}), reply(SandboxInfo))

    @call
    def delete(self, *, purge: bool = False) -> Call[None]:
        """Delete the sandbox with its snapshots, except the labelled ones. `purge` takes those too."""
        return Call(Request("DELETE", self._path, {"purge": purge}, repeatable=False), nothing)

    @call
    def snapshot(self, label: str | None = None, *, keep_for: float | None = None) -> Call[SnapshotInfo]:
        """Take a snapshot, without stopping or waking; returns once it is durable."""
        body = {"label": label, "keep_for": keep_for}
        request = with_json("POST", f"{self._path}/snapshots", body, repeatable=False)
        return Call(request, reply(SnapshotInfo))

    @paged
    def snapshots(self, *, label: str | None = None) -> Call[Page[SnapshotInfo]]:
        """The sandbox's snapshots, newest first."""
        return Call(Request("GET", f"{self._path}/snapshots", {"label": label}), reply(Page[SnapshotInfo]))

    @call
    def rollback(self, snapshot: str) -> Call[RollbackResult]:
        """Go back to a snapshot's files. To undo that, roll back to the result's `replaced_snapshot`."""
        request = with_json("POST", f"{self._path}/rollback", {"snapshot": snapshot}, repeatable=False)
        return Call(request, reply(RollbackResult))

    @paged
    def history(self, path: str) -> Call[Page[PathVersion]]:
        """Every saved version of one path, and its deletion, newest first."""
        return Call(Request("GET", f"{self._path}/history", {"path": path}), reply(Page[PathVersion]))

    @call
    def restore(self, snapshot: str, path: str) -> Call[RestoreResult]:
        """Put one file or directory back as it is in a snapshot. Processes keep running."""
        body = {"snapshot": snapshot, "path": path}
        return Call(with_json("POST", f"{self._path}/restore", body, repeatable=False), reply(RestoreResult))

    @paged
    def sessions(self) -> Call[Page[SessionInfo]]:
        """The sandbox's sessions, newest first."""
        return Call(Request("GET", f"{self._path}/sessions"), reply(Page[SessionInfo]))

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
    def command(self, id: str, *, encoding: Encoding = "utf-8") -> Call[CommandInfo]:
        """The state and output so far of a command of the last day."""
        return Call(Request("GET", self._command(id), {"encoding": encoding}), reply(CommandInfo))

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

    @call
    def read_file(self, path: str, *, user: str | None = None) -> Call[bytes]:
        """A file's content. A relative path starts at the sandbox's working directory."""
        return Call(self._files("GET", path=path, user=user), lambda response: response.content)

    @streamed
    def stream_file(self, path: str, *, user: str | None = None) -> Stream[bytes]:
        """As `read_file`, in parts."""
        return Stream(self._files("GET", path=path, user=user), raw)

    @call
    def write_file(
        self, path: str, data: Data, *, mode: int | None = None, user: str | None = None
    ) -> Call[WrittenFile]:
        """Write text, bytes, an open binary file or an iterable of bytes, making parent directories."""
        if mode is not None and 0o777 < mode <= 777:
            raise InvalidRequestError(
                "invalid_request", f"`mode` is a number, not its digits: write 0o{mode}."
            )
        request = self._files("PUT", path=path, user=user, mode=None if mode is None else f"{mode:o}")
        request.content = as_content(data)
        return Call(request, reply(WrittenFile))

    @call
    def delete_file(self, path: str, *, recursive: bool = False, user: str | None = None) -> Call[None]:
        """Delete a file or an empty directory; with `recursive`, any directory."""
        return Call(self._files("DELETE", path=path, user=user, recursive=recursive), nothing)

    def _fork(self, name: str, changes: ChangeArguments) -> Call[None]:
        return Call(
            with_json("POST", f"{self._path}/fork", {"name": name, **changes}, repeatable=False), nothing
        )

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

    def _files(self, method: str, **params: object) -> Request:
        return Request(method, f"{self._path}/files", params, repeatable=method != "DELETE")


class Sandbox(_SandboxCalls, Blocking):
    def __init__(self, transport: Transport, name: str, created: bool = False) -> None:
        super().__init__(name, created)
        self._transport = transport

    def fork(self, name: str, **changes: Unpack[ChangeArguments]) -> "Sandbox":
        """A new sandbox with this one's present files and settings. It starts at its first use."""
        self._call(self._fork(name, changes))
        return Sandbox(self._transport, name, created=True)


class AsyncSandbox(_SandboxCalls, Awaiting):
    def __init__(self, transport: AsyncTransport, name: str, created: bool = False) -> None:
        super().__init__(name, created)
        self._transport = transport

    async def fork(self, name: str, **changes: Unpack[ChangeArguments]) -> "AsyncSandbox":
        """A new sandbox with this one's present files and settings. It starts at its first use."""
        await self._call(self._fork(name, changes))
        return AsyncSandbox(self._transport, name, created=True)
