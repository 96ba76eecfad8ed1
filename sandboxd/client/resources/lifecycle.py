"""A sandbox as a whole, and its snapshots."""

from typing import Unpack

from ...models import (
    ChangeArguments,
    Page,
    PathVersion,
    RestoreResult,
    RollbackResult,
    SandboxInfo,
    SessionInfo,
    SnapshotInfo,
    Stats,
)
from ..methods import call, json_request, no_content, paged, reply
from ..transport import Call, Request


class LifecycleMethods:
    _path: str

    @call
    def info(self) -> Call[SandboxInfo]:
        """State and settings. Never wakes the sandbox."""
        return Call(Request("GET", self._path), reply(SandboxInfo))

    @call
    def update(self, **changes: Unpack[ChangeArguments]) -> Call[SandboxInfo]:
        """Change the settings given. `env` and `labels` are replaced whole."""
        return Call(json_request("PATCH", self._path, changes), reply(SandboxInfo))

    @call
    def stop(self, *, evict: bool = False) -> Call[SandboxInfo]:
        """Snapshot and stop; returns once that is durable. `evict` also removes the container."""
        return Call(json_request("POST", f"{self._path}/stop", {"evict": evict}), reply(SandboxInfo))

    @call
    def delete(self, *, purge: bool = False) -> Call[None]:
        """Delete the sandbox with its snapshots, except the labelled ones. `purge` takes those too."""
        return Call(Request("DELETE", self._path, {"purge": purge}, idempotent=False), no_content)

    @call
    def snapshot(self, label: str | None = None, *, keep_for: float | None = None) -> Call[SnapshotInfo]:
        """Take a snapshot, without stopping or waking; returns once it is durable."""
        body = {"label": label, "keep_for": keep_for}
        request = json_request("POST", f"{self._path}/snapshots", body, idempotent=False)
        return Call(request, reply(SnapshotInfo))

    @paged
    def snapshots(self, *, label: str | None = None) -> Call[Page[SnapshotInfo]]:
        """The sandbox's snapshots, newest first."""
        return Call(Request("GET", f"{self._path}/snapshots", {"label": label}), reply(Page[SnapshotInfo]))

    @call
    def rollback(self, snapshot: str) -> Call[RollbackResult]:
        """Go back to a snapshot's files. To undo that, roll back to the result's `replaced_snapshot`."""
        request = json_request("POST", f"{self._path}/rollback", {"snapshot": snapshot}, idempotent=False)
        return Call(request, reply(RollbackResult))

    @paged
    def history(self, path: str) -> Call[Page[PathVersion]]:
        """Every saved version of one path, and its deletion, newest first."""
        return Call(Request("GET", f"{self._path}/history", {"path": path}), reply(Page[PathVersion]))

    @call
    def restore(self, snapshot: str, path: str) -> Call[RestoreResult]:
        """Put one file or directory back as it is in a snapshot. Processes keep running."""
        body = {"snapshot": snapshot, "path": path}
        return Call(
            json_request("POST", f"{self._path}/restore", body, idempotent=False), reply(RestoreResult)
        )

    @paged
    def sessions(self) -> Call[Page[SessionInfo]]:
        """The sandbox's sessions, newest first."""
        return Call(Request("GET", f"{self._path}/sessions"), reply(Page[SessionInfo]))

    @call
    def stats(self) -> Call[Stats]:
        """CPU, memory and disk in use now. Never wakes the sandbox."""
        return Call(Request("GET", f"{self._path}/stats"), reply(Stats))

    def _fork(self, name: str, inherit_secrets: bool, changes: ChangeArguments) -> Call[None]:
        body = {"name": name, "inherit_secrets": inherit_secrets, **changes}
        return Call(json_request("POST", f"{self._path}/fork", body, idempotent=False), no_content)
