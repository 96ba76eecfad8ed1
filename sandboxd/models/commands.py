"""Commands and files."""

import base64
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..errors import CommandFailedError
from .base import Argument, Env, Name, Open, Path, Reply, Request, Seconds, Text, User

MAX_OUTPUT = 16 << 20

Encoding = Literal["utf-8", "base64"]
CommandState = Literal["running", "finished", "interrupted"]


class ExecRequest(Request):
    command: Text | None = None
    """Text for bash, or for sh in an image without bash."""
    argv: Annotated[list[Argument], Field(min_length=1)] | None = None
    """A program and its arguments, instead of `command`."""
    cwd: Path | None = None
    env: Env = {}
    user: User | None = None
    stdin: str = ""
    keep_stdin_open: bool = False
    """Wait for more input, sent to `commands/{id}/stdin`."""
    timeout: Seconds | None = 300
    """Then all that the command started is killed. Null for none, the default in the background."""
    shell: Name | None = None
    """Calls that share this name share their directory, variables, functions and aliases."""
    encoding: Encoding = "utf-8"
    """Of `stdin`, `stdout` and `stderr`."""
    max_output: Annotated[int, Field(ge=2, le=MAX_OUTPUT)] = 1 << 20
    """Bytes of each stream in the result. Past it, the start and the end are kept."""
    background: bool = False
    id: Name | None = None
    """The same id never runs twice: a repeat joins the command, or gets its result again."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.argv is None):
            raise ValueError("give either `command` or `argv`")
        if self.background and "timeout" not in self.model_fields_set:
            self.timeout = None
        try:
            self.stdin_bytes()
        except ValueError as error:
            raise ValueError(f"`stdin` is not valid {self.encoding}: {error}") from error
        return self

    def stdin_bytes(self) -> bytes:
        if self.encoding == "base64":
            return base64.b64decode("".join(self.stdin.split()), validate=True)
        return self.stdin.encode()


class _Output(Reply):
    id: str
    session: Name | None = None
    """The id of the session in which it ran. A new one means that earlier processes are gone."""
    stdout: str
    stderr: str
    encoding: Encoding
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    notices: list[str]
    """What the sandbox has to say besides, such as that the shell's directory is gone."""

    @property
    def stdout_bytes(self) -> bytes:
        """Exact if the encoding is base64."""
        return _decode(self.stdout, self.encoding)

    @property
    def stderr_bytes(self) -> bytes:
        return _decode(self.stderr, self.encoding)


class ExecResult(_Output):
    exit_code: int
    """128 + N if signal N ended it."""
    duration: float

    def check(self) -> Self:
        """Raise CommandFailedError unless the exit code is 0."""
        if self.exit_code == 0:
            return self
        cause = "timed out" if self.timed_out else "ran out of memory" if self.out_of_memory else "failed"
        said = (self.stderr_bytes or self.stdout_bytes)[-2000:].decode(errors="replace").strip()
        detail = f"The command {cause} (exit code {self.exit_code})" + (f": {said}" if said else ".")
        error = CommandFailedError("command_failed", detail)
        error.result = self
        raise error


class CommandSummary(Reply):
    id: Text
    command: Text = ""
    """Its first 500 characters."""
    background: bool = False
    state: Open[CommandState]
    started_at: datetime
    exit_code: int | None = None
    duration: float | None = None


class CommandInfo(_Output, CommandSummary):
    pass


class StartEvent(Reply):
    type: Literal["start"] = "start"
    id: str


class OutputEvent(Reply):
    type: Literal["stdout", "stderr"]
    data: str
    encoding: Encoding
    skipped: int = 0
    """Bytes before these that were not kept while nobody followed the command."""
    next_offset: int = 0
    """The byte of this stream from which to go on after this event."""

    @property
    def data_bytes(self) -> bytes:
        return _decode(self.data, self.encoding)


class ExitEvent(ExecResult):
    type: Literal["exit"] = "exit"


class EndEvent(Reply):
    """The output so far has been sent."""

    type: Literal["end"] = "end"


ExecEvent = StartEvent | OutputEvent | ExitEvent


class SignalRequest(Request):
    signal: Literal[
        "SIGHUP",
        "SIGINT",
        "SIGQUIT",
        "SIGKILL",
        "SIGUSR1",
        "SIGUSR2",
        "SIGTERM",
        "SIGCONT",
        "SIGSTOP",
        "SIGWINCH",
    ] = "SIGTERM"


def _decode(text: str, encoding: Encoding) -> bytes:
    return base64.b64decode(text) if encoding == "base64" else text.encode()
