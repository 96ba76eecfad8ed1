"""The handles on one snapshot. None of their methods starts a container."""

from __future__ import annotations

from datetime import datetime

from .. import models
from ..names import check_name
from .methods import (
    AsyncRunner,
    SyncRunner,
    call,
    json_request,
    no_content,
    paged,
    parse_as,
    raw_parts,
    streamed,
)
from .transport import AsyncTransport, Call, Request, Stream, Transport


class _SnapshotMethods:
    """The methods that Snapshot and AsyncSnapshot share."""

    def __init__(self, id: str) -> None:
        self.id = check_name(id, "snapshot id")
        self._path = f"/snapshots/{id}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @call
    def info(self) -> Call[models.SnapshotInfo]:
        """Return the snapshot's origin, label and sizes."""
        return Call(Request("GET", self._path), parse_as(models.SnapshotInfo))

    @call
    def update(self, *, label: str | None) -> Call[models.SnapshotInfo]:
        """Set the snapshot's label, or remove it with None.

        A labelled snapshot is exempt from retention, and outlives its sandbox.
        """
        return Call(json_request("PATCH", self._path, {"label": label}), parse_as(models.SnapshotInfo))

    @call
    def delete(self) -> Call[None]:
        """Delete the snapshot. A sandbox's head, its latest snapshot, cannot be deleted."""
        return Call(Request("DELETE", self._path, idempotent=False), no_content)

    @paged
    def lineage(self) -> Call[models.Page[models.SnapshotInfo]]:
        """Iterate over this snapshot and its ancestors, across forks."""
        return Call(Request("GET", f"{self._path}/lineage"), parse_as(models.Page[models.SnapshotInfo]))

    @paged
    def tree(self, path: str = "/") -> Call[models.Page[models.TreeEntry]]:
        """Iterate over a directory's entries. For any other path, yield that path's own entry."""
        return Call(
            Request("GET", f"{self._path}/tree", {"path": path}), parse_as(models.Page[models.TreeEntry])
        )

    @call
    def read_file(self, path: str) -> Call[bytes]:
        """Return the content of a file in the snapshot."""
        return Call(Request("GET", f"{self._path}/files", {"path": path}), lambda response: response.content)

    @streamed
    def stream_file(self, path: str) -> Stream[bytes]:
        """Iterate over the content of a file in the snapshot, in parts."""
        return Stream(Request("GET", f"{self._path}/files", {"path": path}), raw_parts, refetch_error=True)

    @paged
    def diff(
        self,
        against: str | None = None,
        *,
        since: datetime | None = None,
        path: str = "/",
        patch: bool = False,
        internal: bool = False,
        order: models.DiffOrder | None = None,
    ) -> Call[models.Page[models.Change]]:
        """Iterate over the changes since the snapshot `against`, by default the parent, or since a time.

        `patch` adds unified diffs. `internal` includes sandboxd's own shells and command history.
        The changes come in order of path. With `order="relevance"`, a person's own files come first.
        """
        start = since and since.astimezone().isoformat()
        params = {
            "against": against,
            "since": start,
            "path": path,
            "patch": patch,
            "internal": internal,
            "order": order,
        }
        return Call(Request("GET", f"{self._path}/diff", params), parse_as(models.Page[models.Change]))

    @call
    def summary(
        self, against: str | None = None, *, since: datetime | None = None, path: str = "/", limit: int = 200
    ) -> Call[models.DiffSummary]:
        """Summarise the changes since the snapshot `against` or a time, with generated folders folded.

        A `since` without a time zone is local time.
        """
        start = since and since.astimezone().isoformat()
        params = {"against": against, "since": start, "path": path, "limit": limit}
        return Call(Request("GET", f"{self._path}/summary", params), parse_as(models.DiffSummary))

    @streamed
    def export(self, path: str = "/") -> Stream[bytes]:
        """Iterate over the parts of a tar of `path`. The tar of the root suits `docker import`."""
        return Stream(Request("GET", f"{self._path}/export", {"path": path}), raw_parts, refetch_error=True)


class Snapshot(_SnapshotMethods, SyncRunner):
    """A handle on one snapshot, from `Client.snapshot`."""

    def __init__(self, transport: Transport, id: str) -> None:
        super().__init__(id)
        self._transport = transport


class AsyncSnapshot(_SnapshotMethods, AsyncRunner):
    """A handle on one snapshot, from `AsyncClient.snapshot`, with the same methods as Snapshot."""

    def __init__(self, transport: AsyncTransport, id: str) -> None:
        super().__init__(id)
        self._transport = transport
