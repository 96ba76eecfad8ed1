"""Models for sandboxes, their settings and their sessions."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import ConfigDict, Field, model_validator

from .base import YEAR, Env, Labels, Name, Open, Reply, Request, Seconds, Text, matching
from .network import Network, NetworkArguments, SecretArguments, Secrets
from .programs import Script, ServiceArguments, Services, Source, SourceArguments

ApiState = Literal["starting", "running", "stopping", "stopped"]
State = ApiState  # its name in version 0.1
Origin = Literal["created", "restarted", "restored"]
DeadlineAction = Literal["pause", "stop", "delete"]
DEFAULT_PAUSE = 24 * 3600
Age = Annotated[float, Field(ge=0, le=100 * YEAR)]
_IMAGE_RULE = "an image's name, such as debian:12"
ImageName = Annotated[str, matching(r"(?a)(?!.*\.\.)\w[\w.:/@\[\]-]{0,511}", _IMAGE_RULE)]
SnapshotReference = Annotated[Text, Field(min_length=1, max_length=400)]
"""A snapshot's id, a sandbox's name for its latest snapshot, or NAME:LABEL."""


class Retention(Request):
    """How long snapshots are retained. The latest snapshot and labelled snapshots never expire."""

    all: Age = 3600
    """Retain every snapshot up to this age, in seconds."""
    hourly: Age = 2 * 24 * 3600
    """Retain the last snapshot of each hour up to this age, in seconds."""
    daily: Age = 30 * 24 * 3600
    """Retain the last snapshot of each day (UTC) up to this age, in seconds."""
    count: Annotated[int, Field(ge=1, le=10**6)] | None = Field(
        default=None, exclude_if=lambda count: not count
    )
    """Of the snapshots that these rules retain, keep only this many of the newest. Null for no limit."""


class Changes(Request):
    """The settings that can be changed after creation. Each one given replaces its old value whole."""

    env: Env = {}
    """Environment variables, added to those of the image."""
    cpus: Annotated[float, Field(ge=0.05, le=1024)] = 2
    """The limit on CPU use, in cores."""
    memory_mb: Annotated[int, Field(ge=64, le=1 << 24)] = 2048
    disk_mb: Annotated[int, Field(ge=1, le=1 << 30)] | None = 10240
    """The limit on the size of the sandbox's files, not counting its image. Null for no limit."""
    idle_timeout: Seconds | None = 300
    """Seconds without use after which the sandbox is paused. Null for never."""
    pause_for: Annotated[float, Field(ge=0, le=YEAR)] = DEFAULT_PAUSE
    """Seconds for which an idle sandbox stays paused, with its processes, before it is stopped.

    It is 0 if `idle_timeout` is given without it, and the sandbox is then stopped as soon as it is idle.
    """
    max_unattended: Annotated[float, Field(ge=0, le=YEAR)] = 4 * 3600
    """Seconds after the last use for which background work may keep the sandbox running."""
    delete_after: Seconds | None = None
    """Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never."""
    labels: Labels = {}
    """Your own keys and values, by which lists of sandboxes can be filtered."""
    snapshot_interval: Annotated[float, Field(ge=1, le=YEAR)] | None = 60
    """Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop."""
    retention: Retention = Retention()
    network: Network = Network()
    secrets: Secrets = {}
    """Headers that are added to the sandbox's HTTPS requests, each under a name of your choice."""
    services: Services = {}
    """Long-running commands by name, which start whenever the sandbox wakes, and again after a crash."""

    @model_validator(mode="after")
    def _default_pause(self) -> Self:
        """Keep the meaning that `idle_timeout` had in version 0.1, for its programs and its data."""
        if "idle_timeout" in self.model_fields_set and "pause_for" not in self.model_fields_set:
            self.__dict__["pause_for"] = 0  # an assignment would count as given by the caller
        return self

    def given(self, exclude: set[str] | None = None) -> dict[str, Any]:
        implied = {"pause_for": self.pause_for} if "idle_timeout" in self.model_fields_set else {}
        return super().given(exclude) | implied


class Settings(Changes):
    """All settings of a sandbox, including those that can be given only at creation."""

    image: ImageName | None = None
    """The name of any Linux container image. Null for the daemon's default image."""
    persistent: bool = True
    """If false, the sandbox is deleted when it stops."""
    from_snapshot: SnapshotReference | None = None
    """The snapshot whose files and image the sandbox starts with: an id, a sandbox's name, or NAME:LABEL."""
    template: Name | None = None
    """The template whose files and settings the sandbox starts with. Settings that are given override its."""
    source: Source | None = None
    on_create: Script | None = None
    """A bash script that runs once, after `source` is downloaded. If it fails, the sandbox is not created."""


class ChangeArguments(TypedDict, total=False):
    """The fields of `Changes`, as the Python client takes them."""

    env: dict[str, str]
    cpus: float
    memory_mb: int
    idle_timeout: float | None
    pause_for: float
    max_unattended: float
    delete_after: float | None
    labels: dict[str, str]
    snapshot_interval: float | None
    retention: dict[str, float]
    disk_mb: int | None
    network: NetworkArguments
    secrets: dict[str, SecretArguments]
    services: dict[str, ServiceArguments]


class SettingArguments(ChangeArguments, total=False):
    """The fields of `Settings`, as the Python client takes them."""

    image: str | None
    persistent: bool
    from_snapshot: str | None
    template: str | None
    source: SourceArguments | None
    on_create: str | None


class CurrentSession(Reply):
    """A session: one run of a sandbox's container, from wake to stop."""

    id: str
    origin: Open[Origin]
    """How the container began: `created` new, `restarted` with its files, or `restored` from a snapshot."""


class DeadlineRequest(Request):
    """Limits how long a sandbox runs, whether it is in use or not."""

    seconds: Annotated[float, Field(ge=0, le=YEAR)]
    """Seconds until the deadline, from now if the sandbox runs, and otherwise from its next wake."""
    action: Open[DeadlineAction] = "pause"
    """What happens to the sandbox at the deadline."""


class Deadline(Reply, DeadlineRequest):
    """A sandbox's deadline. Each wake starts it again, with the same `seconds`."""

    model_config = ConfigDict(extra="ignore")

    at: datetime | None = None
    """When it passes, or last passed. It counts only while the sandbox runs."""
    renewed: bool = False
    """Whether the sandbox has paused or stopped since this was set. `delete` then only pauses it."""


class SandboxInfo(Reply, Settings):
    """A sandbox, with its settings and its current state."""

    model_config = ConfigDict(extra="ignore")

    id: str
    name: str
    state: Open[ApiState]
    paused: bool = False
    """Whether the sandbox's processes are frozen until its next use. Its `state` is then `running`."""
    created_at: datetime
    last_used_at: datetime | None
    snapshot: str | None
    """The id of the sandbox's latest snapshot."""
    saved_at: datetime | None
    """When the sandbox's files were last saved, or found to be unchanged."""
    save_error: str | None
    """Why the sandbox's files could not be saved, if the last attempt failed."""
    session: CurrentSession | None
    caller: str | None
    """The `Sandboxd-Caller` header of the last call that could change files."""
    caller_since: datetime
    """When `caller` last changed. Every call since then that could change files had the same header."""
    image_id: str | None = None
    """The id of the image that the sandbox's files are based on."""
    image_outdated: bool | None = None
    """Whether the name in `image` now stands for another image. It is checked only in the reply to a GET."""
    deadline: Deadline | None = None
    failing_services: list[str] = []
    """The services that keep crashing."""
    unenforced_limits: list[str] = []
    """The limits that the container engine cannot enforce, among `memory_mb`, `cpus` and `pids_limit`."""
    ignored_settings: list[str] = []
    """In the reply to PUT: the given settings that differ from the existing sandbox's and were ignored."""
    notices: list[str] = []
    """In the reply to a PUT that created the sandbox: what it did not get from its snapshot or template."""


class SessionInfo(CurrentSession):
    """A current or past session: one run of a sandbox's container, from wake to stop."""

    started_at: datetime
    ended_at: datetime | None
    end_reason: str | None
    """Why the session ended.

    One of `stopped`, `idle`, `capacity`, `memory`, `ran_while_paused`, `rollback`, `upgrade`, `drained`,
    `deadline`, `snapshot`, `recovered`, `crashed` or `lost`.
    """
    lost_since: datetime | None
    """For a `lost` session: the changes from this time until `ended_at` are in no snapshot."""
    cpu_seconds: float | None
    peak_memory_bytes: int | None


class Stats(Reply, allow_inf_nan=False):
    """A sandbox's current use of resources. The figures are null while it is stopped."""

    running: bool
    cpu: float | None = None
    """The number of CPU cores in use."""
    cpu_seconds: float | None = None
    """The CPU time used since the sandbox woke."""
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None
    disk_bytes: int | None = None
    """The size of the files that count against `disk_mb`."""
    processes: int | None = None


class StopRequest(Request):
    """Saves a sandbox's files and stops it."""

    evict: bool = False
    """If true, also remove the stopped container, so that the next wake restores the latest snapshot."""


class ForkRequest(Changes):
    """Copies a sandbox under a new name. Settings that are not given are the original's, except `secrets`."""

    name: Name
    """The name of the new sandbox."""
    inherit_secrets: bool = False
    """If true, the new sandbox gets the original's secrets."""


class RollbackResult(SandboxInfo):
    """A sandbox after a rollback."""

    replaced_snapshot: str | None
    """The id of the snapshot from just before the rollback. Roll back to it to undo the rollback."""
