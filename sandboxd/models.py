"""The bodies of the REST API, shared by the daemon and the client."""

import base64
import re
from datetime import datetime
from typing import Annotated, Generic, Literal, Self, TypedDict, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from .errors import CommandFailedError, InvalidRequestError

T = TypeVar("T")

NAME_RULE = "1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash"
YEAR = 365 * 24 * 3600
MAX_OUTPUT = 16 << 20


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {rule}")
        return text

    return AfterValidator(check)


_NAME = r"[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}"


def check_name(name: str, what: str = "sandbox name") -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidRequestError("invalid_name", f"{name[:200]!r} is not a {what}. Use {NAME_RULE}.")
    return name


Name = Annotated[str, _matching(_NAME, NAME_RULE)]
Text = Annotated[str, _matching(r"[^\x00\ud800-\udfff]*", "Unicode text without NUL characters")]
Argument = Annotated[Text, Field(max_length=128 << 10)]
Path = Annotated[Text, Field(min_length=1, max_length=4096)]
User = Annotated[Text, Field(min_length=1, max_length=256)]
Env = dict[Annotated[Argument, _matching(r"[^=]+", "a variable's name, without =")], Argument]
LabelKey = Annotated[str, _matching(r"[A-Za-z0-9._/@-]{1,128}", "1 to 128 of A-Z a-z 0-9 . _ - @ /")]
Labels = Annotated[dict[LabelKey, Annotated[Text, Field(max_length=1024)]], Field(max_length=64)]
Seconds = Annotated[float, Field(gt=0, le=YEAR)]

State = Literal["starting", "running", "stopping", "stopped"]
Origin = Literal["created", "restarted", "restored"]
Encoding = Literal["utf-8", "base64"]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Reply(BaseModel):
    """Unknown fields are ignored, so that an older client works with a newer daemon."""

    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)


class Changes(Request):
    """The settings that can change. Only those given do; `env` and `labels` are replaced whole."""

    env: Env = {}
    """Added to the image's environment."""
    cpus: Annotated[float, Field(ge=0.05, le=1024)] = 2
    memory_mb: Annotated[int, Field(ge=64, le=1 << 24)] = 2048
    idle_timeout: Seconds | None = 300
    """Stop after this long without use; null for never."""
    max_unattended: Annotated[float, Field(ge=0, le=YEAR)] = 4 * 3600
    """How long after the last use background work may keep the sandbox awake."""
    labels: Labels = {}


class Settings(Changes):
    image: (
        Annotated[
            str, _matching(r"(?a)(?!.*\.\.)\w[\w.:/@\[\]-]{0,511}", "an image's name, such as debian:12")
        ]
        | None
    ) = None
    """Any Linux image; the daemon's default if null."""
    persistent: bool = True
    """If false, the sandbox is deleted when it stops."""


class ChangeArguments(TypedDict, total=False):
    env: dict[str, str]
    cpus: float
    memory_mb: int
    idle_timeout: float | None
    max_unattended: float
    labels: dict[str, str]


class SettingArguments(ChangeArguments, total=False):
    image: str | None
    persistent: bool


class CurrentSession(Reply):
    id: str
    origin: Origin


class SandboxInfo(Reply, Settings):
    model_config = ConfigDict(extra="ignore")

    id: str
    name: str
    state: State
    created_at: datetime
    snapshot: str | None
    """The id of the head."""
    saved_at: datetime | None
    save_error: str | None
    session: CurrentSession | None
    ignored_settings: list[str] = []
    """In reply to PUT: the settings given that differ from those in force."""


class SessionInfo(CurrentSession):
    started_at: datetime
    ended_at: datetime | None
    end_reason: str | None
    """`stopped`, `idle`, `capacity`, `crashed` (its files were kept) or `lost` (they were not)."""
    lost_since: datetime | None
    """If lost: what happened from then until `ended_at` is in no snapshot."""
    cpu_seconds: float | None
    peak_memory_bytes: int | None


class StopRequest(Request):
    evict: bool = False
    """Also remove the container."""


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


class CommandInfo(_Output):
    state: Literal["running", "finished", "interrupted"]
    started_at: datetime
    exit_code: int | None
    duration: float | None


class StartEvent(Reply):
    type: Literal["start"] = "start"
    id: str


class OutputEvent(Reply):
    type: Literal["stdout", "stderr"]
    data: str
    encoding: Encoding
    skipped: int = 0
    """Bytes before these that were not kept while nobody followed the command."""

    @property
    def data_bytes(self) -> bytes:
        return _decode(self.data, self.encoding)


class ExitEvent(ExecResult):
    type: Literal["exit"] = "exit"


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


class WrittenFile(Reply):
    path: str
    size: int
    mode: str
    """In octal."""


class Page(Reply, Generic[T]):
    items: list[T]
    next_cursor: str | None


class Problem(Reply):
    """An RFC 9457 problem document."""

    title: str
    status: int
    code: str
    detail: str


def _decode(text: str, encoding: Encoding) -> bytes:
    return base64.b64decode(text) if encoding == "base64" else text.encode()
