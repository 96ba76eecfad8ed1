"""What runs in a sandbox besides commands: its set-up, its services and its terminals."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired, Self, TypedDict
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from .base import Argument, Env, Name, Open, Path, Reply, Request, Text, User, matching

Script = Annotated[Text, Field(min_length=1, max_length=256 << 10)]
Cells = Annotated[int, Field(ge=1, le=10_000)]


class Source(Request):
    """Files that a new sandbox fetches itself, through its own network policy and secrets."""

    url: Annotated[str, matching(r"(?i)https?://[^\x00-\x20\ud800-\udfff]{1,4096}", "an http or https URL")]
    type: Open[Literal["git", "tarball"]] = "git"
    path: Path = "."
    """Where they go. For git it must be empty."""
    revision: Annotated[str, matching(r"(?a)\w[\w./@+-]{0,255}", "a branch, tag or commit")] | None = None
    depth: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """How many commits to fetch; all by default."""
    strip_components: Annotated[int, Field(ge=0, le=100)] = 0
    """How many leading directories of a tarball's paths to drop."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "@" in (parts := urlsplit(self.url)).netloc:
            raise ValueError("a password in `url` would be stored in the sandbox. Give it in `secrets`")
        if "type" not in self.model_fields_set and parts.path.endswith(
            (".tar", ".tar.gz", ".tgz", ".tar.xz")
        ):
            self.type = "tarball"
        if self.type == "git" and self.strip_components:
            raise ValueError("`strip_components` is for the type `tarball`")
        if self.type == "tarball" and (self.revision or self.depth):
            raise ValueError("`revision` and `depth` are for the type `git`")
        return self


class SourceArguments(TypedDict):
    url: str
    type: NotRequired[Literal["git", "tarball"]]
    path: NotRequired[str]
    revision: NotRequired[str | None]
    depth: NotRequired[int | None]
    strip_components: NotRequired[int]


class Service(Request):
    command: Script
    """Text for bash. It should stay in the foreground."""
    cwd: Path | None = None
    env: Env = {}
    user: User | None = None
    stop_timeout: Annotated[float, Field(ge=0, le=60)] = 10
    """Between SIGTERM and SIGKILL."""


class ServiceArguments(TypedDict):
    command: str
    cwd: NotRequired[str | None]
    env: NotRequired[dict[str, str]]
    user: NotRequired[str | None]
    stop_timeout: NotRequired[float]


Services = Annotated[dict[Name, Service], Field(max_length=32)]


class ServiceInfo(Reply):
    name: Name
    state: Open[Literal["starting", "running", "restarting", "exited", "stopped"]]
    """`restarting` after a crash; `exited` after the exit code 0; `stopped` with the sandbox."""
    restarts: int = 0
    """After crashes, in this session."""
    started_at: datetime | None = None
    exit_code: int | None = None
    """Of its last run that ended."""


class TerminalSize(Request):
    cols: Cells = 80
    rows: Cells = 24


class TerminalRequest(TerminalSize):
    command: Argument | None = None
    """Text for bash; an interactive shell by default."""
    cwd: Path | None = None
    env: Env = {}
    user: User | None = None


class TerminalInfo(Reply):
    id: Name
    state: Open[Literal["running", "finished"]]
    command: Text | None
    cols: int
    rows: int
    attached: int
    started_at: datetime
    exit_code: int | None = None
    created: bool = False
    """In reply to PUT: whether that call started it."""
