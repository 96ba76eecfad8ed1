"""Sandboxes, their settings and their sessions."""

from datetime import datetime
from typing import Annotated, Literal, TypedDict

from pydantic import ConfigDict, Field

from .base import YEAR, Env, Labels, Name, Open, Reply, Request, Seconds, matching
from .network import Network, NetworkArguments, SecretArguments, Secrets
from .programs import Script, ServiceArguments, Services, Source, SourceArguments

State = Literal["starting", "running", "stopping", "stopped"]
Origin = Literal["created", "restarted", "restored"]
Age = Annotated[float, Field(ge=0, le=100 * YEAR)]


class Retention(Request):
    """Up to which age in seconds snapshots are kept. The head and labelled ones always are."""

    all: Age = 3600
    hourly: Age = 2 * 24 * 3600
    daily: Age = 30 * 24 * 3600


class Changes(Request):
    """The settings that can change. Only those given do; each is replaced whole."""

    env: Env = {}
    """Added to the image's environment."""
    cpus: Annotated[float, Field(ge=0.05, le=1024)] = 2
    memory_mb: Annotated[int, Field(ge=64, le=1 << 24)] = 2048
    disk_mb: Annotated[int, Field(ge=1, le=1 << 30)] | None = 10240
    """The most that its files may take beyond the image; null for no limit."""
    idle_timeout: Seconds | None = 300
    """Stop after this long without use; null for never."""
    max_unattended: Annotated[float, Field(ge=0, le=YEAR)] = 4 * 3600
    """How long after the last use background work may keep the sandbox awake."""
    labels: Labels = {}
    snapshot_interval: Annotated[float, Field(ge=1, le=YEAR)] | None = 60
    """While it runs, changed files are saved within this long; null for only when it stops."""
    retention: Retention = Retention()
    network: Network = Network()
    secrets: Secrets = {}
    services: Services = {}
    """Commands that are started at every wake, and again after a crash."""


class Settings(Changes):
    image: (
        Annotated[
            str, matching(r"(?a)(?!.*\.\.)\w[\w.:/@\[\]-]{0,511}", "an image's name, such as debian:12")
        ]
        | None
    ) = None
    """Any Linux image; the daemon's default if null."""
    persistent: bool = True
    """If false, the sandbox is deleted when it stops."""
    from_snapshot: Name | None = None
    """Begin with the files and the image of this snapshot."""
    source: Source | None = None
    on_create: Script | None = None
    """Text for bash, run once, after `source`. If it fails, the sandbox is not created."""


class ChangeArguments(TypedDict, total=False):
    env: dict[str, str]
    cpus: float
    memory_mb: int
    idle_timeout: float | None
    max_unattended: float
    labels: dict[str, str]
    snapshot_interval: float | None
    retention: dict[str, float]
    disk_mb: int | None
    network: NetworkArguments
    secrets: dict[str, SecretArguments]
    services: dict[str, ServiceArguments]


class SettingArguments(ChangeArguments, total=False):
    image: str | None
    persistent: bool
    from_snapshot: str | None
    source: SourceArguments | None
    on_create: str | None


class CurrentSession(Reply):
    id: str
    origin: Open[Origin]


class SandboxInfo(Reply, Settings):
    model_config = ConfigDict(extra="ignore")

    id: str
    name: str
    state: Open[State]
    created_at: datetime
    last_used_at: datetime | None
    snapshot: str | None
    """The id of the head."""
    saved_at: datetime | None
    save_error: str | None
    session: CurrentSession | None
    caller: str | None
    """The `Sandboxd-Caller` header of the last call that could change files."""
    caller_since: datetime
    """Since then, all such calls have had that header."""
    unenforced_limits: list[str] = []
    """Those of `memory_mb`, `cpus` and the daemon's `pids_limit` that its engine cannot enforce."""
    ignored_settings: list[str] = []
    """In reply to PUT: the settings given that differ from those in force."""


class SessionInfo(CurrentSession):
    started_at: datetime
    ended_at: datetime | None
    end_reason: str | None
    """`stopped`, `idle`, `capacity`, `rollback`, `drained`, `recovered`, `crashed`, or `lost`."""
    lost_since: datetime | None
    """If lost: what happened from then until `ended_at` is in no snapshot."""
    cpu_seconds: float | None
    peak_memory_bytes: int | None


class Stats(Reply, allow_inf_nan=False):
    """The figures are null while the sandbox is stopped."""

    running: bool
    cpu: float | None = None
    """Cores in use."""
    cpu_seconds: float | None = None
    """In this session."""
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None
    disk_bytes: int | None = None
    """What counts against `disk_mb`."""
    processes: int | None = None


class StopRequest(Request):
    evict: bool = False
    """Also remove the container."""


class ForkRequest(Changes):
    """Settings that are not given are those of the original, except for `secrets`."""

    name: Name
    inherit_secrets: bool = False
    """Give it the original's secrets."""


class RollbackResult(SandboxInfo):
    replaced_snapshot: str | None
    """Roll back to this to undo it."""
