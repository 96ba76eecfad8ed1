"""Models for running commands, and for their results and output."""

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
    """Runs a command in a sandbox. Give either `command` or `argv`."""

    command: Text | None = None
    """A script to run with bash, or with sh if the image has no bash."""
    argv: Annotated[list[Argument], Field(min_length=1)] | None = None
    """A program and its arguments, to run without a shell."""
    cwd: Path | None = None
    """The working directory. By default the image's or the named `shell`'s. `~/` is the user's home."""
    env: Env = {}
    """Extra environment variables, for this command only."""
    user: User | None = None
    """The user to run as: a name or a uid, with an optional `:group`. By default the image's user."""
    stdin: str = ""
    keep_stdin_open: bool = False
    """If true, stdin stays open for more input, which is sent to `commands/{id}/stdin`."""
    timeout: Seconds | None = 300
    """Seconds until the command and all its processes are killed.

    Null means no limit, which is the default with `background`.
    """
    shell: Name | None = None
    """The name of a saved shell. Commands that use it share a directory, variables, functions and aliases."""
    encoding: Encoding = "utf-8"
    """The encoding of `stdin`, `stdout` and `stderr`. Use `base64` for binary data."""
    max_output: Annotated[int, Field(ge=2, le=MAX_OUTPUT)] = 1 << 20
    """The maximum bytes of each output stream in the result. Longer output loses its middle."""
    background: bool = False
    """If true, the reply comes at once, and the command goes on running."""
    id: Name | None = None
    """An id that makes retries safe: a repeat joins the running command, or gets its result again."""
    internal: bool = False
    """Marks a program's own housekeeping. The timeline leaves it out, and the console folds it away."""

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
    """The id of the session in which the command ran. If it has changed, all earlier processes are gone."""
    stdout: str
    stderr: str
    encoding: Encoding
    timed_out: bool
    out_of_memory: bool
    """Whether the command failed after a process in the sandbox was killed for lack of memory."""
    truncated: bool
    """Whether part of the output was left out."""
    notices: list[str]
    """Messages from sandboxd about the command, such as that a connection was refused."""

    @property
    def stdout_bytes(self) -> bytes:
        """The output as bytes. They are exact only if the encoding is base64."""
        return _decode(self.stdout, self.encoding)

    @property
    def stderr_bytes(self) -> bytes:
        return _decode(self.stderr, self.encoding)


class ExecResult(_Output):
    """The result of a command that has ended."""

    exit_code: int
    """The command's exit code, or 128 + N if signal N ended it."""
    duration: float
    """How long the command ran, in seconds."""

    def check(self) -> Self:
        """Return this result if the exit code is 0, and otherwise raise CommandFailedError."""
        if self.exit_code == 0:
            return self
        cause = "timed out" if self.timed_out else "ran out of memory" if self.out_of_memory else "failed"
        output = (self.stderr_bytes or self.stdout_bytes)[-2000:].decode(errors="replace").strip()
        detail = f"The command {cause} (exit code {self.exit_code})" + (f": {output}" if output else ".")
        error = CommandFailedError("command_failed", detail)
        error.result = self
        raise error


class CommandSummary(Reply):
    """A running or past command, without its output."""

    id: Text
    command: Text = ""
    """The first 500 characters of the command."""
    cwd: Text | None = None
    """The directory in which the command started."""
    session: Name | None = None
    """The id of the session in which the command ran."""
    background: bool = False
    internal: bool = False
    caller: Text | None = None
    """The name that the client gave itself, such as an agent's conversation."""
    token: Text | None = None
    """The name of the token that ran the command."""
    pid: int | None = None
    """The id of the command's first process, as programs in the sandbox see it."""
    state: Open[CommandState]
    """`interrupted` means that the sandbox's session ended before the command did."""
    started_at: datetime
    exit_code: int | None = None
    duration: float | None = None
    """How long the command ran, in seconds."""


class CommandInfo(_Output, CommandSummary):
    """A running or past command, with its output so far."""


class StartEvent(Reply):
    """The first event of a streamed command, which gives the command's id."""

    type: Literal["start"] = "start"
    id: str
    pid: int | None = Field(default=None, exclude_if=lambda pid: pid is None)
    """The id of the command's first process. Only the stream that starts a command has it."""


class OutputEvent(Reply):
    """A piece of streamed output."""

    type: Literal["stdout", "stderr"]
    data: str
    encoding: Encoding
    skipped: int = 0
    """How many bytes before `data` were dropped, because nobody read them in time."""
    next_offset: int = 0
    """The byte offset in this stream from which to resume after this event."""

    @property
    def data_bytes(self) -> bytes:
        return _decode(self.data, self.encoding)


class ExitEvent(ExecResult):
    """The last event of a streamed command, with its result."""

    type: Literal["exit"] = "exit"


class EndEvent(Reply):
    """Ends a stream that does not follow the command to its exit. All output so far has been sent."""

    type: Literal["end"] = "end"


ExecEvent = StartEvent | OutputEvent | ExitEvent


class SignalRequest(Request):
    """Sends a signal to a command and all its processes."""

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
