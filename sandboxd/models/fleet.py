"""Models for upgrading a sandbox's image, for acting on many sandboxes at once, and for default settings."""

from datetime import datetime
from typing import Annotated, Literal, Self, TypedDict

from pydantic import AfterValidator, Field, Strict, model_validator

from .base import LabelKey, Open, Problem, Reply, Request, Text
from .sandboxes import Age, Changes, ImageName, SandboxInfo

MAX_CONFLICTS = 10_000

Resolution = Literal["user", "merged", "image"]


class UpgradeRequest(Request):
    """Moves a sandbox's changes onto another image."""

    image: ImageName | None = None
    """The new image. Null for the image that the sandbox's own image name now stands for."""
    dry_run: bool = False
    """If true, only report the conflicts."""
    force: bool = False
    """If true, accept another distribution or major release, and a package database that cannot be merged."""


class Conflict(Reply):
    """A path that both the sandbox and the new image changed."""

    path: str
    resolution: Open[Resolution]
    """Whose version the sandbox gets: the `user`'s, the `image`'s, or a `merged` one with both changes."""


class UpgradeResult(Reply):
    """The result of an upgrade, or of its dry run."""

    name: str
    dry_run: bool
    image: str
    image_id: str
    previous_image_id: str
    """Equal to `image_id` if the sandbox had this image already."""
    conflicts: list[Conflict] = []
    """The first 10,000 paths that both sides changed."""
    conflict_count: int = 0
    held_back: list[str] = []
    """The Debian packages that do not get the image's update, because of the user's own packages."""
    replaced_snapshot: str | None = None
    """The id of the snapshot from just before the upgrade. Roll back to it to undo the upgrade."""
    start_error: str | None = None
    """Why a sandbox that was running could not be started again. It is upgraded all the same."""


class Selector(Request):
    """Selects the sandboxes that meet every given condition. At least one must be given."""

    labels: Annotated[dict[LabelKey, Text | None], Field(max_length=64)] = {}
    """The labels that a sandbox must have. Null matches any value."""
    prefix: Annotated[Text, Field(min_length=1)] | None = None
    """The start of its name."""
    image: ImageName | None = None
    """The name of its current image, or that image's id or its first 12 digits."""
    older_than: Annotated[Age, Strict()] | None = None
    """The least number of seconds since it was created."""
    unused_for: Annotated[Age, Strict()] | None = None
    """The least number of seconds since it was last used."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_dump(exclude_defaults=True):
            raise ValueError(
                "give at least one of `labels`, `prefix`, `image`, `older_than` and `unused_for`"
            )
        return self


class SelectorArguments(TypedDict, total=False):
    """The fields of `Selector`, as the Python client takes them."""

    labels: dict[str, str | None]
    prefix: str
    image: str | None
    older_than: float | None
    unused_for: float | None


class FleetRequest(Request):
    select: Selector
    dry_run: bool = False
    """If true, only list the sandboxes."""


class FleetStopRequest(FleetRequest):
    """Stops the selected sandboxes that are running or paused."""

    evict: bool = False
    """If true, also remove their containers, and those of the selected sandboxes that are stopped."""


class FleetDeleteRequest(FleetRequest):
    """Deletes the selected sandboxes."""

    purge: bool = False
    """If true, also delete their labelled snapshots."""


class FleetUpgradeRequest(UpgradeRequest):
    """Upgrades the selected sandboxes."""

    select: Selector


class FleetOutcome(Reply):
    """What was done to one of the selected sandboxes."""

    type: Literal["outcome"] = "outcome"
    name: str
    last_used_at: datetime | None
    persistent: bool = True
    """If false, stopping the sandbox deletes it."""
    error: Problem | None = None
    """Why it failed for this sandbox. The others go on."""
    upgrade: UpgradeResult | None = None

    @classmethod
    def of(cls, sandbox: SandboxInfo) -> Self:
        return cls(name=sandbox.name, last_used_at=sandbox.last_used_at, persistent=sandbox.persistent)


class FleetSummary(Reply):
    """The last line of a stream of outcomes."""

    type: Literal["end"] = "end"


def _check_defaults(settings: Changes) -> Changes:
    if settings.secrets or settings.network.peers:
        raise ValueError("`secrets` and `network.peers` cannot have defaults")
    return settings


Defaults = Annotated[Changes, AfterValidator(_check_defaults)]
