"""A sandbox's methods for its settings, its sessions and its snapshots."""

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
from ..methods import call, json_request, no_content, paged, parse_as
from ..transport import Call, Request


class LifecycleMethods:
    _path: str

    @call
    def info(self) -> Call[SandboxInfo]:
        """Return the sandbox's state and settings. This never wakes the sandbox."""
        return Call(Request("GET", self._path), parse_as(SandboxInfo))

    @call
    def update(self, **changes: Unpack[ChangeArguments]) -> Call[SandboxInfo]:
        """Change the given settings. `env` and `labels` are replaced whole, not merged."""
        return Call(json_request("PATCH", self._path, changes), parse_as(SandboxInfo))

    @call
    def pause(self) -> Call[SandboxInfo]:
        """Snapshot the sandbox and freeze its processes. Any later use resumes it in the same session."""
        return Call(Request("POST", f"{self._path}/pause"), parse_as(SandboxInfo))

    @call
    def stop(self, *, evict: bool = False) -> Call[SandboxInfo]:
        """Snapshot and stop the sandbox, and return once the snapshot is durable.

        `evict` also removes the container. Any later use wakes the sandbox again.
        """
        return Call(json_request("POST", f"{self._path}/stop", {"evict": evict}), parse_as(SandboxInfo))

    @call
    def delete(self, *, purge: bool = False) -> Call[None]:
        """Delete the sandbox and its unlabelled snapshots. `purge` deletes the labelled ones too."""
        return Call(Request("DELETE", self._path, {"purge": purge}, idempotent=False), no_content)

    @call
    def snapshot(self, label: str | None = None, *, keep_for: float | None = None) -> Call[SnapshotInfo]:
        """Take a snapshot, and return once it is durable. This neither stops nor wakes the sandbox.

        Retention spares a snapshot that has a `label`, and one with `keep_for` for that many seconds.
        """
        body = {"label": label, "keep_for": keep_for}
        request = json_request("POST", f"{self._path}/snapshots", body, idempotent=False)
        return Call(request, parse_as(SnapshotInfo))

    @paged
    def snapshots(self, *, label: str | None = None) -> Call[Page[SnapshotInfo]]:
        """Iterate over the sandbox's snapshots, newest first."""
        return Call(Request("GET", f"{self._path}/snapshots", {"label": label}), parse_as(Page[SnapshotInfo]))

    @call
    def rollback(self, snapshot: str) -> Call[RollbackResult]:
        """Stop the sandbox, and restore all of its files from the snapshot with this id.

        To undo that, roll back to the result's `replaced_snapshot`.
        """
        request = json_request("POST", f"{self._path}/rollback", {"snapshot": snapshot}, idempotent=False)
        return Call(request, parse_as(RollbackResult))

    @paged
    def history(self, path: str) -> Call[Page[PathVersion]]:
        """Iterate over a path's saved versions and deletions, newest first."""
        return Call(Request("GET", f"{self._path}/history", {"path": path}), parse_as(Page[PathVersion]))

    @call
    def restore(self, snapshot: str, path: str) -> Call[RestoreResult]:
        """Restore one file or directory from the snapshot with this id. Processes keep running."""
        body = {"snapshot": snapshot, "path": path}
        request = json_request("POST", f"{self._path}/restore", body, idempotent=False)
        return Call(request, parse_as(RestoreResult))

    @paged
    def sessions(self) -> Call[Page[SessionInfo]]:
        """Iterate over the sandbox's sessions, newest first. A session lasts from a wake to a stop."""
        return Call(Request("GET", f"{self._path}/sessions"), parse_as(Page[SessionInfo]))

    @call
    def stats(self) -> Call[Stats]:
        """Return the CPU, memory and disk in use now. This never wakes the sandbox."""
        return Call(Request("GET", f"{self._path}/stats"), parse_as(Stats))

    def _fork(self, name: str, inherit_secrets: bool, changes: ChangeArguments) -> Call[None]:
        body = {"name": name, "inherit_secrets": inherit_secrets, **changes}
        return Call(json_request("POST", f"{self._path}/fork", body, idempotent=False), no_content)
