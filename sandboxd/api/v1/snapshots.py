"""Routes for snapshots and the files in them."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from ...models import (
    Change,
    DiffOrder,
    DiffSummary,
    Name,
    Page,
    Path,
    PathVersion,
    SnapshotChanges,
    SnapshotInfo,
    SnapshotLabel,
    SnapshotReference,
    SnapshotRequest,
    TimelineItem,
    TreeEntry,
)
from ...service import diffs, snapshot_files, snapshots, timeline
from ..middleware.permissions import changes, filters, reads
from ..streaming import StoreDownload
from .parameters import BYTES, TAR, ApiCaller, Cursor, Limit, SandboxName
from .strict_route import StrictRoute

router = APIRouter(tags=["snapshots"], route_class=StrictRoute)

Against = Annotated[Name | None, Query(description="By default its parent, or else its image.")]
ORDER = "`relevance` lists the working directory first, and folders of dependencies and caches last."
SINCE = "Compare with the files as they were saved at this time, instead of with `against`."
Since = Annotated[AwareDatetime | None, Query(description=SINCE)]
REFERENCE = (
    "List only the snapshot that this names: an id, a label of `sandbox`, a sandbox's name, or NAME:LABEL."
)


@router.post("/sandboxes/{name}/snapshots", status_code=201)
@changes
async def take_snapshot(
    caller: ApiCaller, name: SandboxName, body: SnapshotRequest | None = None
) -> SnapshotInfo:
    """Take a snapshot, and answer once it is durable.

    The sandbox is not stopped. It is woken only if it has never run and its image is gone.
    """
    return await snapshots.take(caller, name, body or SnapshotRequest())


@router.get("/sandboxes/{name}/snapshots")
@reads
async def list_sandbox_snapshots(
    caller: ApiCaller,
    name: SandboxName,
    label: SnapshotLabel | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SnapshotInfo]:
    """List a sandbox's snapshots, newest first."""
    return await snapshots.list_of_sandbox(caller, name, label, cursor, limit)


@router.get("/sandboxes/{name}/history")
@reads
async def path_history(
    caller: ApiCaller, name: SandboxName, path: Path, cursor: Cursor = None, limit: Limit = 100
) -> Page[PathVersion]:
    """List every version and deletion of one path, newest first. A fork's history includes its original's."""
    return await snapshot_files.history(caller, name, path, cursor, limit)


@router.get("/sandboxes/{name}/timeline")
@reads
async def sandbox_timeline(
    caller: ApiCaller, name: SandboxName, cursor: Cursor = None, limit: Limit = 50
) -> Page[TimelineItem]:
    """List a sandbox's turns, snapshots, commands, sessions and failures, newest first. Wakes nothing."""
    return await timeline.read(caller, name, cursor, limit)


@router.get("/snapshots")
@filters
async def list_snapshots(
    caller: ApiCaller,
    sandbox: Name | None = None,
    parent: Name | None = None,
    label: SnapshotLabel | None = None,
    reference: Annotated[SnapshotReference | None, Query(description=REFERENCE)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SnapshotInfo]:
    """List the snapshots of all sandboxes, including deleted sandboxes, newest first."""
    if reference:
        return await snapshots.find(caller, reference, sandbox)
    return await snapshots.search(caller, sandbox, parent, label, cursor, limit)


@router.get("/snapshots/{id}")
@reads
async def read_snapshot(caller: ApiCaller, id: Name) -> SnapshotInfo:
    """Show a snapshot."""
    return await snapshots.get(caller, id)


@router.patch("/snapshots/{id}")
@changes
async def label_snapshot(caller: ApiCaller, id: Name, body: SnapshotChanges) -> SnapshotInfo:
    """Set or remove a snapshot's label. A labelled snapshot never expires."""
    return await snapshots.relabel(caller, id, body.label)


@router.delete("/snapshots/{id}", status_code=204)
@changes
async def delete_snapshot(caller: ApiCaller, id: Name) -> None:
    """Delete a snapshot. A sandbox's latest snapshot cannot be deleted."""
    await snapshots.delete(caller, id)


@router.get("/snapshots/{id}/lineage")
@reads
async def snapshot_lineage(
    caller: ApiCaller, id: Name, cursor: Cursor = None, limit: Limit = 100
) -> Page[SnapshotInfo]:
    """List the snapshot and its ancestors, following forks back to their originals."""
    return await snapshots.lineage(caller, id, cursor, limit)


@router.get("/snapshots/{id}/tree")
@reads
async def snapshot_tree(
    caller: ApiCaller, id: Name, path: Path = "/", cursor: Cursor = None, limit: Limit = 1000
) -> Page[TreeEntry]:
    """List a directory in a snapshot, in order of name. For any other kind of file, list that file alone."""
    return await snapshot_files.list_directory(caller, id, path, cursor, limit)


@router.get("/snapshots/{id}/files", response_class=Response, responses={200: BYTES})
@reads
async def snapshot_file(caller: ApiCaller, id: Name, path: Path) -> Response:
    """Download a file from a snapshot."""
    return StoreDownload(await snapshot_files.read_file(caller, id, path), "application/octet-stream")


@router.get("/snapshots/{id}/export", response_class=Response, responses={200: {"content": {TAR: {}}}})
@reads
async def export_snapshot(caller: ApiCaller, id: Name, path: Path = "/") -> Response:
    """Download a path from a snapshot as a tar archive. `docker import` accepts the archive of `/`."""
    return StoreDownload(await snapshot_files.export_tar(caller, id, path), TAR)


@router.get("/snapshots/{id}/diff")
@reads
async def snapshot_diff(
    caller: ApiCaller,
    id: Name,
    against: Against = None,
    since: Since = None,
    path: Path = "/",
    patch: Annotated[bool, Query(description="Add a unified diff for each text file.")] = False,
    internal: Annotated[bool, Query(description="Include saved shells and the command journal.")] = False,
    order: Annotated[DiffOrder, Query(description=ORDER)] = "path",
    cursor: Cursor = None,
    limit: Limit = 1000,
) -> Page[Change]:
    """List every path that changed between the snapshot `against` and this snapshot."""
    return await diffs.diff(
        caller, id, against, since, path, cursor, limit, patch=patch, internal=internal, order=order
    )


@router.get("/snapshots/{id}/summary")
@reads
async def snapshot_summary(
    caller: ApiCaller,
    id: Name,
    against: Against = None,
    since: Since = None,
    path: Path = "/",
    limit: Limit = 200,
) -> DiffSummary:
    """Summarise what changed, with totals. Generated folders and large ones are folded into one item each."""
    return await diffs.summary(caller, id, against, since, path, limit)
