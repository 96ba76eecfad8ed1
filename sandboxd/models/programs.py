"""Models for a sandbox's set-up, services and terminals."""

from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, NotRequired, Self, TypedDict
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from .base import FROM_DAEMON, Argument, Env, Name, Open, Path, Reply, Request, Text, User, matching
from .network import Port

TARBALL_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz")
Script = Annotated[Text, Field(min_length=1, max_length=256 << 10)]
MAX_STOP_SECONDS = 90  # the daemon waits 120 s for a guest to end all processes
Cells = Annotated[int, Field(ge=1, le=10_000)]


class Source(Request):
    """A git repository or tarball that a new sandbox downloads, under its own network policy and secrets."""

    url: Annotated[str, matching(r"(?i)https?://[^\x00-\x20\ud800-\udfff]{1,4096}", "an http or https URL")]
    type: Open[Literal["git", "tarball"]] = "git"
    """If omitted: `tarball` if the URL's path ends in .tar, .tar.gz, .tgz or .tar.xz, and otherwise `git`."""
    path: Path = "."
    """The directory that the files go into. For git it must be empty."""
    revision: Annotated[str, matching(r"(?a)\w[\w./@+-]{0,255}", "a branch, tag or commit")] | None = None
    """For git: the branch, tag or commit to check out."""
    depth: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """For git: how many commits to fetch. By default, all."""
    strip_components: Annotated[int, Field(ge=0, le=100)] = 0
    """For a tarball: how many leading directories to drop from its paths."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        parts = urlsplit(self.url)
        if "@" in parts.netloc:
            raise ValueError("a password in `url` would be stored in the sandbox. Give it in `secrets`")
        if "type" not in self.model_fields_set and parts.path.endswith(TARBALL_SUFFIXES):
            self.type = "tarball"
        if self.type == "git" and self.strip_components:
            raise ValueError("`strip_components` is for the type `tarball`")
        if self.type == "tarball" and (self.revision or self.depth):
            raise ValueError("`revision` and `depth` are for the type `git`")
        return self


class SourceArguments(TypedDict):
    """The fields of `Source`, as the Python client takes them."""

    url: str
    type: NotRequired[Literal["git", "tarball"]]
    path: NotRequired[str]
    revision: NotRequired[str | None]
    depth: NotRequired[int | None]
    strip_components: NotRequired[int]


class Readiness(Request):
    """How to tell that a service is ready. Give either `port` or `command`."""

    port: Port | None = Field(default=None, exclude_if=lambda port: port is None)
    """The service is ready once this port accepts connections."""
    command: Script | None = Field(default=None, exclude_if=lambda command: command is None)
    """The service is ready once this script exits with 0. It has the service's `cwd`, `env` and `user`."""

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if (self.port is None) == (self.command is None) and info.context != FROM_DAEMON:
            raise ValueError("give either `port` or `command`")
        return self


class ReadinessArguments(TypedDict, total=False):
    """The fields of `Readiness`, as the Python client takes them."""

    port: int
    command: str


class Service(Request):
    """A long-running command that starts whenever the sandbox wakes, and is restarted if it crashes."""

    command: Script
    """A script to run with bash. It should stay in the foreground."""
    cwd: Path | None = None
    env: Env = {}
    user: User | None = None
    stop_timeout: Annotated[float, Field(ge=0, le=60)] = 10
    """Seconds between SIGTERM and SIGKILL when the service is stopped."""
    # Left out when unset, or a guest from before these fields would restart the service as changed.
    ready: Readiness | None = Field(default=None, exclude_if=lambda ready: ready is None)
    """How to tell that the service is ready. By default, it is ready as soon as it has started."""
    after: list[Name] = Field(default=[], max_length=32, exclude_if=lambda names: not names)
    """The services that must be ready before this one starts. They are stopped after it."""


class ServiceArguments(TypedDict):
    """The fields of `Service`, as the Python client takes them."""

    command: str
    cwd: NotRequired[str | None]
    env: NotRequired[dict[str, str]]
    user: NotRequired[str | None]
    stop_timeout: NotRequired[float]
    ready: NotRequired[ReadinessArguments | None]
    after: NotRequired[list[str]]


def _check_order(services: dict[str, Service]) -> dict[str, Service]:
    """Check that `after` names other services, has no cycle, and lets a stop end in time."""
    for name, service in services.items():
        if missing := set(service.after) - services.keys():
            raise ValueError(f"{name!r} comes `after` {min(missing)!r}, and there would be no such service")
    try:
        order = list(TopologicalSorter({name: s.after for name, s in services.items()}).static_order())
    except CycleError as error:
        raise ValueError(f"`after` has a cycle: {', '.join(error.args[1])}") from None
    seconds: dict[str, float] = {}
    for name in order:
        service = services[name]
        seconds[name] = service.stop_timeout + max((seconds[other] for other in service.after), default=0)
        if seconds[name] > MAX_STOP_SECONDS:
            raise ValueError(
                f"{name!r} and the services that it comes `after` stop one by one, so their "
                f"`stop_timeout` may add up to {MAX_STOP_SECONDS} s, and not {seconds[name]:g}"
            )
    return services


Services = Annotated[dict[Name, Service], Field(max_length=32), AfterValidator(_check_order)]


class ServiceInfo(Reply):
    """The current state of a service."""

    name: Name
    state: Open[Literal["starting", "running", "restarting", "exited", "stopped"]]
    """`restarting` follows a crash, `exited` follows exit code 0, and `stopped` means that the sandbox is."""
    ready: bool = False
    """Whether the service has passed its `ready` check since it last started."""
    restarts: int = 0
    """How often the service was restarted after a crash, since the sandbox woke."""
    started_at: datetime | None = None
    exit_code: int | None = None
    """The exit code of the service's last run that ended."""


class TerminalSize(Request):
    """The size of a terminal, in characters."""

    cols: Cells = 80
    rows: Cells = 24


class TerminalRequest(TerminalSize):
    """Starts a terminal: a program on a PTY, to which clients attach over a WebSocket."""

    command: Argument | None = None
    """A script to run with bash. By default, an interactive shell."""
    argv: Annotated[list[Argument], Field(min_length=1)] | None = None
    """A program and its arguments, to run in place of `command`."""
    cwd: Path | None = None
    env: Env = {}
    user: User | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command and self.argv:
            raise ValueError("give either `command` or `argv`")
        return self


class TerminalInfo(Reply):
    """A terminal in a sandbox."""

    id: Name
    state: Open[Literal["running", "finished"]]
    command: Text | None
    pid: int | None = None
    """The id of the terminal's first process, as programs in the sandbox see it."""
    cols: int
    rows: int
    attached: int
    """How many clients are attached."""
    started_at: datetime
    exit_code: int | None = None
    created: bool = False
    """In the reply to PUT: whether that call started the terminal."""
