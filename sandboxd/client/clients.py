"""The entry points: Client and AsyncClient."""

import warnings
from collections.abc import Mapping
from typing import Self, Unpack

import httpx2

from ..errors import InvalidRequestError
from ..models import (
    CollectionReport,
    Page,
    SandboxInfo,
    SettingArguments,
    SnapshotInfo,
    State,
    UsageReport,
    VerificationReport,
    check_name,
)
from .events import OnProgress, progress_events
from .methods import AsyncRunner, SyncRunner, json_request, long_running, paged, reply
from .resources.access import AccessMethods
from .sandbox import AsyncSandbox, Sandbox
from .snapshot import AsyncSnapshot, Snapshot
from .transport import AsyncTransport, Call, Request, Stream, Transport


class IgnoredSettingsWarning(UserWarning):
    """The sandbox already existed, with other settings than those given."""


class _ClientMethods(AccessMethods):
    @paged
    def sandboxes(
        self,
        *,
        prefix: str | None = None,
        search: str | None = None,
        state: State | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> Call[Page[SandboxInfo]]:
        """All sandboxes that match every filter, newest first. A label of None matches any value."""
        label = [key if value is None else f"{key}={value}" for key, value in (labels or {}).items()]
        params = {"prefix": prefix, "search": search, "state": state, "label": label or None}
        return Call(Request("GET", "/sandboxes", params), reply(Page[SandboxInfo]))

    @paged
    def snapshots(
        self, *, sandbox: str | None = None, label: str | None = None, parent: str | None = None
    ) -> Call[Page[SnapshotInfo]]:
        """Snapshots across sandboxes, deleted ones too, newest first."""
        return Call(
            Request("GET", "/snapshots", {"sandbox": sandbox, "label": label, "parent": parent}),
            reply(Page[SnapshotInfo]),
        )

    @long_running
    def verify_store(self, *, on_progress: OnProgress = None) -> Stream[VerificationReport]:
        """Read every object, and name the snapshots that each missing or damaged one affects."""
        return progress_events(Request("POST", "/store/verify"), VerificationReport, on_progress)

    @long_running
    def collect_garbage(
        self, *, dry_run: bool = False, on_progress: OnProgress = None
    ) -> Stream[CollectionReport]:
        """Apply retention, and remove what no snapshot needs."""
        return progress_events(
            json_request("POST", "/store/gc", {"dry_run": dry_run}), CollectionReport, on_progress
        )

    @long_running
    def store_usage(self, *, on_progress: OnProgress = None) -> Stream[UsageReport]:
        """Sandboxes in order of what deleting them would free."""
        return progress_events(Request("GET", "/store/usage"), UsageReport, on_progress)


class Client(_ClientMethods, SyncRunner):
    """`url` and `token` default to SANDBOXD_URL and SANDBOXD_TOKEN, then to the daemon on this machine."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retries: int = 3) -> None:
        self._transport = Transport(url, token, retries)

    @classmethod
    def of(cls, sandbox: Sandbox | AsyncSandbox) -> Self:
        """A new client of the daemon that this handle calls."""
        return cls(sandbox._transport.url, sandbox._transport.token)

    def sandbox(
        self, name: str, *, create: bool = True, wake: bool = True, **settings: Unpack[SettingArguments]
    ) -> Sandbox:
        """Get or create a sandbox, and wake it. With `create=False`, only attach to one that exists."""
        return Sandbox(
            self._transport, name, _check_created(self._call(_open_sandbox(name, create, wake, settings)))
        )

    def snapshot(self, id: str) -> Snapshot:
        """A handle for looking inside a snapshot. Getting it asks the daemon nothing."""
        return Snapshot(self._transport, id)

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_ClientMethods, AsyncRunner):
    """As Client, for asyncio."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retries: int = 3) -> None:
        self._transport = AsyncTransport(url, token, retries)

    @classmethod
    def of(cls, sandbox: Sandbox | AsyncSandbox) -> Self:
        return cls(sandbox._transport.url, sandbox._transport.token)

    async def sandbox(
        self, name: str, *, create: bool = True, wake: bool = True, **settings: Unpack[SettingArguments]
    ) -> AsyncSandbox:
        """Get or create a sandbox, and wake it. With `create=False`, only attach to one that exists."""
        return AsyncSandbox(
            self._transport,
            name,
            _check_created(await self._call(_open_sandbox(name, create, wake, settings))),
        )

    def snapshot(self, id: str) -> AsyncSnapshot:
        """A handle for looking inside a snapshot. Getting it asks the daemon nothing."""
        return AsyncSnapshot(self._transport, id)

    async def close(self) -> None:
        await self._transport.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _open_sandbox(name: str, create: bool, wake: bool, settings: SettingArguments) -> Call[httpx2.Response]:
    path = f"/sandboxes/{check_name(name)}"
    if settings and not create:
        raise InvalidRequestError(
            "invalid_request", "Settings apply at creation. To change them, use update()."
        )
    request = json_request("PUT", path, settings, params={"wake": wake}) if create else Request("GET", path)
    return Call(request, lambda response: response)


def _check_created(response: httpx2.Response) -> bool:
    info = reply(SandboxInfo)(response)
    if info.ignored_settings:
        message = (
            f"Sandbox {info.name!r} already exists, and keeps its own {', '.join(info.ignored_settings)}."
        )
        warnings.warn(message, IgnoredSettingsWarning, stacklevel=3)
    return response.status_code == 201
