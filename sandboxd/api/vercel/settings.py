"""Translating Vercel's options for a sandbox into our settings."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ...errors import InvalidRequestError
from ...models import (
    Changes,
    DeadlineRequest,
    ExposeRequest,
    Name,
    Retention,
    SandboxInfo,
    Text,
)
from ...models.base import YEAR
from ...models.network import Port
from ...service.network import MAX_PORTS
from ...service.new_sandboxes import Extras
from ..translation.calls import Body, Refused
from ..translation.options import OWN_LABEL, option_labels, replace_policy, to_labels
from .policies import Policy
from .sources import Download, SnapshotSource

DEFAULT_TIMEOUT = 300
MEMORY_PER_CPU = 2048
FOR_EVER = 100 * YEAR
ROUTE_NAMES = ("sessions", "snapshots", "drives")
DEFAULT_EXPIRATION = 30 * 24 * 3600 * 1000
NOT_PERSISTENT, EXPIRATION = f"{OWN_LABEL}not-persistent", f"{OWN_LABEL}snapshot-expiration"  # labels
# Our own `persistent` deletes a sandbox as it stops, but the SDKs go on to read and delete it. So a sandbox
# that is not persistent is one that takes no snapshots while it runs, and expires an hour after its deadline.
NOT_SAVED: dict[str, Any] = {"snapshot_interval": None, "delete_after": 3600}

Duration = Annotated[float, Field(gt=0, le=1000 * YEAR)]
Expiration = Annotated[float, Field(ge=0, le=1000 * FOR_EVER)]
"""Milliseconds, or 0 for never."""


def _not_a_route(name: str) -> str:
    if name in ROUTE_NAMES:
        raise ValueError(f"{name!r} is a route of this API. Choose another name")
    return name


class _Resources(Body):
    vcpus: Annotated[float, Field(gt=0, le=1024)] | None = None
    memory: int | None = None

    def limits(self) -> dict[str, Any]:
        memory = self.memory if self.memory is not None else self.vcpus and round(self.vcpus * MEMORY_PER_CPU)
        return {key: size for key, size in (("cpus", self.vcpus), ("memory_mb", memory)) if size is not None}


class _KeepLast(Body):
    count: Annotated[int, Field(ge=1)]
    expiration: Expiration | None = None
    delete_evicted: bool = True


class Options(Body):
    """The options of a create, a fork and an update. Those that are left out stay as they are."""

    ports: Annotated[list[Port], Field(max_length=MAX_PORTS)] | None = None
    timeout: Duration | None = None
    resources: _Resources = _Resources()
    persistent: bool | None = None
    network_policy: Policy | None = None
    env: dict[str, str] | None = None
    tags: dict[Text, Text] | None = None
    snapshot_expiration: Expiration | None = None
    keep_last_snapshots: _KeepLast | None = None
    network_id: Refused = None
    mounts: Refused = None
    region: object = None  # there is only one
    failover_regions: object = None

    def changes(self, before: SandboxInfo | None) -> dict[str, Any]:
        """Return the settings that these options change in a sandbox, or set in a new one."""
        changes = (
            self.resources.limits()
            | self._labels(before)
            | self._persistence(before)
            | self._retention(before)
        )
        if self.env is not None:
            changes["env"] = self.env
        if policy := self.network_policy:
            network, secrets = policy.network(), policy.secrets()
            changes |= (
                replace_policy(before, network, secrets)
                if before
                else {"network": network, "secrets": secrets}
            )
        return changes

    def extras(self, default_seconds: float = DEFAULT_TIMEOUT, default_ports: Iterable[int] = ()) -> Extras:
        ports = default_ports if self.ports is None else self.ports
        seconds = self.timeout / 1000 if self.timeout else default_seconds
        return Extras(
            DeadlineRequest(seconds=seconds, action="stop"), dict.fromkeys(ports, ExposeRequest(public=True))
        )

    def _labels(self, before: SandboxInfo | None) -> dict[str, Any]:
        old = before.labels if before else {}
        labels = dict(old) if self.tags is None else to_labels(self.tags) | option_labels(old)
        if self.persistent:
            labels.pop(NOT_PERSISTENT, None)
        elif self.persistent is False:
            labels[NOT_PERSISTENT] = "true"
        if self.snapshot_expiration is not None:
            labels[EXPIRATION] = str(math.ceil(self.snapshot_expiration))
        return {} if labels == old else {"labels": labels}

    def _persistence(self, before: SandboxInfo | None) -> dict[str, Any]:
        """`persistent=True` undoes `persistent=False`, but keeps an expiry that was set in another way."""
        if not self.persistent:
            return NOT_SAVED if self.persistent is False else {}
        if before and not before.persistent:
            detail = f"{before.name!r} was created to be deleted when it stops. Fork it to keep it."
            raise InvalidRequestError("invalid_request", detail)
        is_off = before and (
            not is_persistent(before) or before.model_dump(include=set(NOT_SAVED)) == NOT_SAVED
        )
        return Changes().model_dump(include=set(NOT_SAVED)) if is_off else {}

    def _retention(self, before: SandboxInfo | None) -> dict[str, Any]:
        """An expiration becomes the age up to which daily snapshots are retained, and caps the other ages."""
        keep, changes = self.keep_last_snapshots, dict[str, Any]()
        expiration = keep.expiration if keep and keep.expiration is not None else self.snapshot_expiration
        if expiration is not None:
            age, usual = expiration / 1000 or FOR_EVER, Retention()
            changes |= {"all": min(age, usual.all), "hourly": min(age, usual.hourly), "daily": age}
        if "keep_last_snapshots" in self.model_fields_set:
            changes["count"] = keep.count if keep and keep.delete_evicted else None
        return {"retention": (before.retention.model_dump() if before else {}) | changes} if changes else {}


class Fork(Options):
    name: Annotated[Name, AfterValidator(_not_a_route)] | None = None
    image: Refused = None


class NewSandbox(Fork):
    project_id: str = ""
    image: Text | None = None
    runtime: Name | None = None
    source: Annotated[Download | SnapshotSource, Field(discriminator="type")] | None = None


class Update(Options):
    current_snapshot_id: Name | None = None


def is_persistent(info: SandboxInfo) -> bool:
    return info.persistent and not (NOT_PERSISTENT in info.labels and info.delete_after)


def snapshot_expiration(info: SandboxInfo) -> int:
    """Return how many milliseconds the snapshots from `snapshot()` last by default, or 0 for ever."""
    text = info.labels.get(EXPIRATION, "")
    return int(text) if re.fullmatch("[0-9]{1,15}", text) else DEFAULT_EXPIRATION
