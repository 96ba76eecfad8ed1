"""The entry points: Client and AsyncClient."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from typing import Literal, Self, Unpack

from .. import models
from ..errors import InvalidRequestError
from ..names import check_name
from .events import OnProgress, progress_events
from .methods import AsyncRunner, SyncRunner, call, json_request, long_running, paged, parse_as
from .resources.access import AccessMethods
from .resources.events import EventMethods
from .resources.fleet import FleetMethods
from .resources.templates import TemplateMethods
from .sandbox import AsyncSandbox, Sandbox
from .snapshot import AsyncSnapshot, Snapshot
from .transport import AsyncTransport, Call, RawReply, Request, Stream, Transport


class IgnoredSettingsWarning(UserWarning):
    """Warns that a sandbox already existed, so the settings that differ from its own were ignored."""


class SandboxNoticeWarning(UserWarning):
    """Warns that a new sandbox lacks something of its snapshot or template, such as an allowlist."""


class _ClientMethods(AccessMethods, TemplateMethods, FleetMethods, EventMethods):
    """The methods that Client and AsyncClient share."""

    @paged
    def sandboxes(
        self,
        *,
        prefix: str | None = None,
        search: str | None = None,
        state: models.ApiState | None = None,
        labels: Mapping[str, str | None] | None = None,
        paused: bool | None = None,
        image: str | None = None,
        older_than: float | None = None,
        unused_for: float | None = None,
        sort: Literal["created", "last_used"] | None = None,
    ) -> Call[models.Page[models.SandboxInfo]]:
        """Iterate over the sandboxes that match every filter, newest or most recently used first.

        `search` matches any part of the name. A label whose value is None matches any value.
        `image` is a name or an id. `older_than` and `unused_for` are in seconds.
        """
        label = [key if value is None else f"{key}={value}" for key, value in (labels or {}).items()]
        params = {
            "prefix": prefix,
            "search": search,
            "state": state,
            "paused": paused,
            "label": label or None,
            "image": image,
            "older_than": older_than,
            "unused_for": unused_for,
            "sort": sort,
        }
        return Call(Request("GET", "/sandboxes", params), parse_as(models.Page[models.SandboxInfo]))

    @paged
    def snapshots(
        self, *, sandbox: str | None = None, label: str | None = None, parent: str | None = None
    ) -> Call[models.Page[models.SnapshotInfo]]:
        """Iterate over the snapshots of all sandboxes, including deleted sandboxes, newest first."""
        request = Request("GET", "/snapshots", {"sandbox": sandbox, "label": label, "parent": parent})
        return Call(request, parse_as(models.Page[models.SnapshotInfo]))

    @call
    def find_snapshot(self, reference: str, *, sandbox: str | None = None) -> Call[models.SnapshotInfo]:
        """Find a snapshot by its id, a label of `sandbox`, NAME:LABEL, or a sandbox's name for its latest."""
        request = Request("GET", "/snapshots", {"reference": reference, "sandbox": sandbox})
        return Call(request, lambda reply: parse_as(models.Page[models.SnapshotInfo])(reply).items[0])

    @long_running
    def verify_store(self, *, on_progress: OnProgress = None) -> Stream[models.VerificationReport]:
        """Check every object in the store, and report which snapshots any damage affects."""
        return progress_events(Request("POST", "/store/verify"), models.VerificationReport, on_progress)

    @long_running
    def collect_garbage(
        self, *, dry_run: bool = False, on_progress: OnProgress = None
    ) -> Stream[models.CollectionReport]:
        """Apply retention, and remove what no snapshot needs."""
        request = json_request("POST", "/store/gc", {"dry_run": dry_run})
        return progress_events(request, models.CollectionReport, on_progress)

    @long_running
    def store_usage(self, *, on_progress: OnProgress = None) -> Stream[models.UsageReport]:
        """Measure the store, and rank the sandboxes by the space that deleting them would free."""
        return progress_events(Request("GET", "/store/usage"), models.UsageReport, on_progress)


class Client(_ClientMethods, SyncRunner):
    """A blocking client of the daemon. It can be shared between threads.

    `url` and `token` default to SANDBOXD_URL and SANDBOXD_TOKEN, and then to the daemon on this machine.
    `retries` is how often a failed request is sent again, if that is safe.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, retries: int = 3) -> None:
        self._transport = Transport(url, token, retries)

    @classmethod
    def of(cls, sandbox: Sandbox | AsyncSandbox) -> Self:
        """Create a new client for the daemon, and with the token, that a sandbox's handle uses."""
        return cls(sandbox._transport.url, sandbox._transport.token)

    def sandbox(
        self,
        name: str,
        *,
        create: bool = True,
        wake: bool = True,
        **settings: Unpack[models.SettingArguments],
    ) -> Sandbox:
        """Return a handle on a sandbox, after creating it if necessary and waking it.

        With `create=False` the sandbox must exist, and is not woken. With `wake=False` nothing is started.
        `settings` apply only at creation: if an existing sandbox has others, this warns with
        IgnoredSettingsWarning.
        """
        response = self._call(_open_sandbox(name, create, wake, settings))
        return Sandbox(self._transport, name, _check_created(response))

    def snapshot(self, id: str) -> Snapshot:
        """Return a handle on a snapshot. This sends no request, so it does not check that the id exists."""
        return Snapshot(self._transport, id)

    def close(self) -> None:
        """Close the client's connections. Sandboxes keep running."""
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_ClientMethods, AsyncRunner):
    """An asyncio client of the daemon, with the same arguments and methods as Client."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retries: int = 3) -> None:
        self._transport = AsyncTransport(url, token, retries)

    @classmethod
    def of(cls, sandbox: Sandbox | AsyncSandbox) -> Self:
        """Create a new client for the daemon, and with the token, that a sandbox's handle uses."""
        return cls(sandbox._transport.url, sandbox._transport.token)

    async def sandbox(
        self,
        name: str,
        *,
        create: bool = True,
        wake: bool = True,
        **settings: Unpack[models.SettingArguments],
    ) -> AsyncSandbox:
        """Return a handle on a sandbox, after creating it if necessary and waking it.

        With `create=False` the sandbox must exist, and is not woken. With `wake=False` nothing is started.
        `settings` apply only at creation: if an existing sandbox has others, this warns with
        IgnoredSettingsWarning.
        """
        response = await self._call(_open_sandbox(name, create, wake, settings))
        return AsyncSandbox(self._transport, name, _check_created(response))

    def snapshot(self, id: str) -> AsyncSnapshot:
        """Return a handle on a snapshot. This sends no request, so it does not check that the id exists."""
        return AsyncSnapshot(self._transport, id)

    async def close(self) -> None:
        """Close the client's connections. Sandboxes keep running."""
        await self._transport.http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _open_sandbox(name: str, create: bool, wake: bool, settings: models.SettingArguments) -> Call[RawReply]:
    path = f"/sandboxes/{check_name(name)}"
    if settings and not create:
        detail = "Settings apply at creation. To change them, use update()."
        raise InvalidRequestError("invalid_request", detail)
    request = json_request("PUT", path, settings, params={"wake": wake}) if create else Request("GET", path)
    return Call(request, lambda response: response)


def _check_created(response: RawReply) -> bool:
    """Return whether the request created the sandbox, and warn of ignored settings and of notices."""
    info = json.loads(response.content)  # not a model, so that `sandboxd exec` loads none
    if ignored := ", ".join(info.get("ignored_settings") or []):
        message = f"Sandbox {info['name']!r} already exists, and keeps its own {ignored}."
        warnings.warn(message, IgnoredSettingsWarning, stacklevel=3)
    for notice in info.get("notices") or []:
        warnings.warn(notice, SandboxNoticeWarning, stacklevel=3)
    return response.status == 201
