"""A sandbox's methods for its settings, its sessions and its snapshots."""

from __future__ import annotations

from typing import Unpack

from ... import models
from ..methods import call, json_request, no_content, paged, parse_as
from ..transport import Call, Request


class LifecycleMethods:
    _path: str

    @call
    def info(self) -> Call[models.SandboxInfo]:
        """Return the sandbox's state and settings. This never wakes the sandbox."""
        return Call(Request("GET", self._path), parse_as(models.SandboxInfo))

    @call
    def update(self, **changes: Unpack[models.ChangeArguments]) -> Call[models.SandboxInfo]:
        """Change the given settings. `env` and `labels` are replaced whole, not merged."""
        return Call(json_request("PATCH", self._path, changes), parse_as(models.SandboxInfo))

    @call
    def set_deadline(
        self, seconds: float, action: models.DeadlineAction = "pause"
    ) -> Call[models.SandboxInfo]:
        """Have the sandbox paused, stopped or deleted after `seconds` of running, even if it is in use."""
        request = json_request("PUT", f"{self._path}/deadline", {"seconds": seconds, "action": action})
        return Call(request, parse_as(models.SandboxInfo))

    @call
    def clear_deadline(self) -> Call[models.SandboxInfo]:
        """Remove the sandbox's deadline, if it has one."""
        return Call(Request("DELETE", f"{self._path}/deadline"), parse_as(models.SandboxInfo))

    @call
    def pause(self) -> Call[models.SandboxInfo]:
        """Snapshot the sandbox and freeze its processes. Any later use resumes it in the same session."""
        return Call(Request("POST", f"{self._path}/pause"), parse_as(models.SandboxInfo))

    @call
    def stop(self, *, evict: bool = False) -> Call[models.SandboxInfo]:
        """Snapshot and stop the sandbox, and return once the snapshot is durable.

        `evict` also removes the container. Any later use wakes the sandbox again.
        """
        return Call(
            json_request("POST", f"{self._path}/stop", {"evict": evict}), parse_as(models.SandboxInfo)
        )

    @call
    def delete(self, *, purge: bool = False) -> Call[None]:
        """Delete the sandbox and its unlabelled snapshots. `purge` deletes the labelled ones too."""
        return Call(Request("DELETE", self._path, {"purge": purge}, idempotent=False), no_content)

    @call
    def snapshot(
        self,
        label: str | None = None,
        *,
        keep_for: float | None = None,
        expires_after: float | None = None,
        note: str | None = None,
        reason: models.RequestedReason | None = None,
    ) -> Call[models.SnapshotInfo]:
        """Take a snapshot, and return once it is durable. This neither stops nor wakes the sandbox.

        Retention spares a snapshot that has a `label`, and one with `keep_for` for that many seconds.
        With `expires_after`, a labelled snapshot is deleted after that many seconds without use.
        The timeline shows the `note`, and shows the reasons `turn` and `turn_end` as an agent's turn.
        """
        options = {"expires_after": expires_after, "note": note, "reason": reason}
        body = {"label": label, "keep_for": keep_for} | {
            key: value for key, value in options.items() if value
        }
        request = json_request("POST", f"{self._path}/snapshots", body, idempotent=False)
        return Call(request, parse_as(models.SnapshotInfo))

    @paged
    def snapshots(self, *, label: str | None = None) -> Call[models.Page[models.SnapshotInfo]]:
        """Iterate over the sandbox's snapshots, newest first."""
        return Call(
            Request("GET", f"{self._path}/snapshots", {"label": label}),
            parse_as(models.Page[models.SnapshotInfo]),
        )

    @call
    def rollback(self, snapshot: str) -> Call[models.RollbackResult]:
        """Stop the sandbox, and restore all of its files from a snapshot: an id, a label, or NAME:LABEL.

        To undo that, roll back to the result's `replaced_snapshot`.
        """
        request = json_request("POST", f"{self._path}/rollback", {"snapshot": snapshot}, idempotent=False)
        return Call(request, parse_as(models.RollbackResult))

    @call
    def upgrade(
        self, image: str | None = None, *, dry_run: bool = False, force: bool = False
    ) -> Call[models.UpgradeResult]:
        """Lay the sandbox's changes over a new image, by default the one that its own tag now stands for.

        Its processes end. To undo that, roll back to the result's `replaced_snapshot`.
        """
        body = {"image": image, "dry_run": dry_run, "force": force}
        request = json_request("POST", f"{self._path}/upgrade", body, idempotent=False)
        return Call(request, parse_as(models.UpgradeResult))

    @paged
    def history(self, path: str) -> Call[models.Page[models.PathVersion]]:
        """Iterate over a path's saved versions and deletions, newest first."""
        return Call(
            Request("GET", f"{self._path}/history", {"path": path}), parse_as(models.Page[models.PathVersion])
        )

    @call
    def restore(
        self, snapshot: str | None, path: str, *, exact: bool = False, dry_run: bool = False
    ) -> Call[models.RestoreResult]:
        """Restore one file or directory from a snapshot, named as for `rollback`. Processes keep running.

        None stands for the last version that differs. `exact` also deletes what the snapshot lacks there.
        To undo a restore, restore the path from the result's `replaced_snapshot` with `exact`.
        """
        body = {"snapshot": snapshot, "path": path, "exact": exact, "dry_run": dry_run}
        request = json_request("POST", f"{self._path}/restore", body, idempotent=False)
        return Call(request, parse_as(models.RestoreResult))

    @paged
    def timeline(self) -> Call[models.Page[models.TimelineItem]]:
        """Iterate over turns, snapshots, commands, sessions and failures, newest first. Wakes nothing."""
        return Call(Request("GET", f"{self._path}/timeline"), parse_as(models.Page[models.TimelineItem]))

    @paged
    def sessions(self) -> Call[models.Page[models.SessionInfo]]:
        """Iterate over the sandbox's sessions, newest first. A session lasts from a wake to a stop."""
        return Call(Request("GET", f"{self._path}/sessions"), parse_as(models.Page[models.SessionInfo]))

    @call
    def stats(self) -> Call[models.Stats]:
        """Return the CPU, memory and disk in use now. This never wakes the sandbox."""
        return Call(Request("GET", f"{self._path}/stats"), parse_as(models.Stats))

    def _fork(self, name: str, inherit_secrets: bool, changes: models.ChangeArguments) -> Call[None]:
        body = {"name": name, "inherit_secrets": inherit_secrets, **changes}
        return Call(json_request("POST", f"{self._path}/fork", body, idempotent=False), no_content)
