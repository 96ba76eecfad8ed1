"""A handle on one snapshot. Nothing here starts a container."""

from ..models import Change, Page, SnapshotInfo, TreeEntry, check_name
from .methods import (
    AsyncRunner,
    SyncRunner,
    call,
    json_request,
    no_content,
    paged,
    raw_parts,
    reply,
    streamed,
)
from .transport import AsyncTransport, Call, Request, Stream, Transport


class _SnapshotMethods:
    def __init__(self, id: str) -> None:
        self.id = check_name(id, "snapshot id")
        self._path = f"/snapshots/{id}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @call
    def info(self) -> Call[SnapshotInfo]:
        return Call(Request("GET", self._path), reply(SnapshotInfo))

    @call
    def update(self, *, label: str | None) -> Call[SnapshotInfo]:
        """A label keeps a snapshot from retention, and from the deletion of its sandbox. None removes it."""
        return Call(json_request("PATCH", self._path, {"label": label}), reply(SnapshotInfo))

    @call
    def delete(self) -> Call[None]:
        return Call(Request("DELETE", self._path, idempotent=False), no_content)

    @paged
    def lineage(self) -> Call[Page[SnapshotInfo]]:
        """This snapshot, its parent and so on, across forks."""
        return Call(Request("GET", f"{self._path}/lineage"), reply(Page[SnapshotInfo]))

    @paged
    def tree(self, path: str = "/") -> Call[Page[TreeEntry]]:
        """A directory's entries; for anything else, its own entry."""
        return Call(Request("GET", f"{self._path}/tree", {"path": path}), reply(Page[TreeEntry]))

    @call
    def read_file(self, path: str) -> Call[bytes]:
        return Call(Request("GET", f"{self._path}/files", {"path": path}), lambda response: response.content)

    @streamed
    def stream_file(self, path: str) -> Stream[bytes]:
        return Stream(Request("GET", f"{self._path}/files", {"path": path}), raw_parts, refetch_error=True)

    @paged
    def diff(
        self, against: str | None = None, *, path: str = "/", patch: bool = False, internal: bool = False
    ) -> Call[Page[Change]]:
        """What changed since the snapshot `against`, by default the parent. `patch` adds unified diffs."""
        params = {"against": against, "path": path, "patch": patch, "internal": internal}
        return Call(Request("GET", f"{self._path}/diff", params), reply(Page[Change]))

    @streamed
    def export(self, path: str = "/") -> Stream[bytes]:
        """The parts of a tar. That of the root is what `docker import` takes."""
        return Stream(Request("GET", f"{self._path}/export", {"path": path}), raw_parts, refetch_error=True)


class Snapshot(_SnapshotMethods, SyncRunner):
    def __init__(self, transport: Transport, id: str) -> None:
        super().__init__(id)
        self._transport = transport


class AsyncSnapshot(_SnapshotMethods, AsyncRunner):
    def __init__(self, transport: AsyncTransport, id: str) -> None:
        super().__init__(id)
        self._transport = transport
