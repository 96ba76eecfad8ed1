"""Snapshots and what is in them. Nothing here but taking one needs a container."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...db import sandboxes
from ...db import snapshots as queries
from ...db.tables import SnapshotRow
from ...errors import InvalidRequestError
from ...guest.protocol.layout import HOME
from ...models import (
    Change,
    Name,
    Page,
    Path,
    PathVersion,
    SnapshotChanges,
    SnapshotInfo,
    SnapshotLabel,
    SnapshotRequest,
    TreeEntry,
)
from ...service import snapshots
from ...service.paging import from_cursor, page_after, to_cursor
from ...snapshots import browse
from ...snapshots.contents import file_bytes
from ...snapshots.export import export
from ...snapshots.patches import patch as unified_diff
from ...snapshots.patches import read_small
from ...snapshots.repository import DamageError
from ...snapshots.trees import Trees
from ..middleware.audit import record
from ..middleware.permissions import changes, filters, reads
from ..streaming import Streamed
from .no_retry import not_repeatable
from .parameters import BYTES, TAR, Ctx, Cursor, Limit, SandboxName, context, grant_of
from .strict_route import StrictRoute

router = APIRouter(tags=["snapshots"], route_class=StrictRoute)

PATCHES_PER_PAGE = 8 << 20


@router.post("/sandboxes/{name}/snapshots", status_code=201)
@changes
@not_repeatable
async def take_snapshot(
    ctx: Ctx, name: SandboxName, request: Request, body: SnapshotRequest | None = None
) -> SnapshotInfo:
    """Without stopping or waking the sandbox. Returns once it is durable."""
    row = await snapshots.take(ctx, name, body or SnapshotRequest())
    record(request, snapshot=row.id)
    return await _render(request, row)


@router.get("/sandboxes/{name}/snapshots")
@reads
async def list_sandbox_snapshots(
    ctx: Ctx,
    name: SandboxName,
    request: Request,
    label: SnapshotLabel | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SnapshotInfo]:
    rows, next_cursor = await ctx.db(queries.search, name, label, cursor, limit, live_only=True)
    return Page(items=await _render_all(request, rows), next_cursor=next_cursor)


@router.get("/sandboxes/{name}/history")
@reads
async def path_history(
    ctx: Ctx, name: SandboxName, request: Request, path: Path, cursor: Cursor = None, limit: Limit = 100
) -> Page[PathVersion]:
    """Every version of one path, and its deletion, newest first. It goes back across forks."""
    head = (await ctx.db(sandboxes.get, name)).head
    line = await ctx.db(queries.lineage, head, grant_of(request).sandboxes) if head else []
    versions = await ctx.repository.threads(browse.history, Trees(ctx.repository), line[::-1], path)
    return page_after(versions[::-1], lambda version: version.snapshot, cursor, limit)


@router.get("/snapshots")
@filters
async def list_snapshots(
    ctx: Ctx,
    request: Request,
    sandbox: Name | None = None,
    parent: Name | None = None,
    label: SnapshotLabel | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SnapshotInfo]:
    """Across sandboxes, deleted ones too."""
    reach = grant_of(request).sandboxes
    rows, next_cursor = await ctx.db(
        queries.search, sandbox, label, cursor, limit, parent=parent, reach=reach
    )
    return Page(items=await _render_all(request, rows), next_cursor=next_cursor)


@router.get("/snapshots/{id}")
@reads
async def read_snapshot(ctx: Ctx, id: Name, request: Request) -> SnapshotInfo:
    return await _render(request, await ctx.db(queries.get, id))


@router.patch("/snapshots/{id}")
@changes
async def label_snapshot(ctx: Ctx, id: Name, body: SnapshotChanges, request: Request) -> SnapshotInfo:
    row = await snapshots.relabel(ctx, id, body.label)
    record(request).sandbox = row.sandbox
    return await _render(request, row)


@router.delete("/snapshots/{id}", status_code=204)
@changes
@not_repeatable
async def delete_snapshot(ctx: Ctx, id: Name, request: Request) -> None:
    """Never a head."""
    record(request).sandbox = (await ctx.db(queries.get, id)).sandbox
    await snapshots.delete(ctx, id)


@router.get("/snapshots/{id}/lineage")
@reads
async def snapshot_lineage(
    ctx: Ctx, id: Name, request: Request, cursor: Cursor = None, limit: Limit = 100
) -> Page[SnapshotInfo]:
    """The snapshot, its parent and so on, across forks."""
    line = await ctx.db(queries.lineage, id, grant_of(request).sandboxes)
    return page_after(await _render_all(request, line), lambda snapshot: snapshot.id, cursor, limit)


@router.get("/snapshots/{id}/tree")
@reads
async def snapshot_tree(
    ctx: Ctx, id: Name, path: Path = "/", cursor: Cursor = None, limit: Limit = 1000
) -> Page[TreeEntry]:
    """A directory's entries in order of name; for anything else, its own entry."""
    snapshot, trees = await ctx.db(queries.get, id), Trees(ctx.repository)

    def read() -> Page[TreeEntry]:
        where, entry = browse.find(trees, snapshot.tree, snapshot.image["cwd"], path, follow=True)
        if not (entry and entry.is_dir):
            return Page(
                items=[browse.describe(*browse.get(trees, snapshot, path, follow=False))],
                next_cursor=None,
            )
        last = from_cursor(cursor)
        rest = list(islice((child for child in trees.in_order(entry) if child.name > last), limit + 1))
        items = [browse.describe(f"{where}/{child.name}", child) for child in rest[:limit]]
        return Page(items=items, next_cursor=to_cursor(rest[limit - 1].name) if rest[limit:] else None)

    return await ctx.repository.threads(read)


@router.get("/snapshots/{id}/files", response_class=Response, responses={200: BYTES})
@reads
async def snapshot_file(ctx: Ctx, id: Name, path: Path) -> Response:
    snapshot, trees = await ctx.db(queries.get, id), Trees(ctx.repository)

    def read() -> Iterator[bytes]:
        entry = browse.describe(*(found := browse.get(trees, snapshot, path, follow=True)))
        if entry.type != "file":
            detail = f"{entry.path} is a {entry.type}, not a regular file."
            errno = "EISDIR" if entry.type == "directory" else "ENXIO"
            raise InvalidRequestError("not_a_file", detail, errno=errno)
        yield from file_bytes(trees, found[1])

    return Streamed(ctx.repository.threads.iterate(read()), "application/octet-stream")


@router.get("/snapshots/{id}/export", response_class=Response, responses={200: {"content": {TAR: {}}}})
@reads
async def export_snapshot(ctx: Ctx, id: Name, path: Path = "/") -> Response:
    """A tar of one path. That of the root is what `docker import` takes."""
    snapshot, trees = await ctx.db(queries.get, id), Trees(ctx.repository)
    found = await ctx.repository.threads(browse.get, trees, snapshot, path, follow=True)
    return Streamed(ctx.repository.threads.iterate(export(trees, *found)), TAR)


@router.get("/snapshots/{id}/diff")
@reads
async def snapshot_diff(
    ctx: Ctx,
    id: Name,
    request: Request,
    against: Annotated[Name | None, Query(description="By default its parent, or else its image.")] = None,
    path: Path = "/",
    patch: Annotated[bool, Query(description="Add a unified diff for each text file.")] = False,
    internal: Annotated[bool, Query(description="Include the shells and the command journal.")] = False,
    cursor: Cursor = None,
    limit: Limit = 1000,
) -> Page[Change]:
    """In order of path."""
    new, trees = await ctx.db(queries.get, id), Trees(ctx.repository)
    reach = grant_of(request).sandboxes
    old = await ctx.db(queries.get if against else queries.find, against or new.parent or "", reach)

    def read() -> Page[Change]:
        (old_path, before), (new_path, after) = (
            browse.find(trees, tree, new.image["cwd"], path, follow=False)
            for tree in (old.tree if old else new.base, new.tree)
        )
        if not (before or after):
            browse.get(trees, new, path, follow=False)  # says that it is missing
        top, hide = new_path if after else old_path, None if internal else HOME
        items, size, last = list[Change](), 0, ""
        changes = browse.changes(trees, before, after, top, after=from_cursor(cursor), hide=hide)
        found = list(islice(changes, limit + 1))
        known = read_small(trees, (side for each in found[:limit] for side in each[2:])) if patch else {}
        for change, where, *sides in found:
            if len(items) == limit or size > PATCHES_PER_PAGE:
                return Page(items=items, next_cursor=to_cursor(last))
            change.patch = unified_diff(trees, change.path, sides[0], sides[1], known) if patch else None
            items.append(change)
            size, last = size + len(change.patch or ""), where
        return Page(items=items, next_cursor=None)

    try:
        return await ctx.repository.threads(read)
    except DamageError as error:
        if not old:
            error.detail += (
                " If that finds nothing, the tree of its image is lost: compare it with a snapshot."
            )
        raise


async def _render(request: Request, row: SnapshotRow) -> SnapshotInfo:
    return (await _render_all(request, [row]))[0]


async def _render_all(request: Request, rows: list[SnapshotRow]) -> list[SnapshotInfo]:
    """A parent or a source that the token does not reach is null."""
    items = [_describe(row) for row in rows]
    if "*" not in (reach := grant_of(request).sandboxes):
        known = {row.id for row in rows}
        others = {key for row in rows for key in (row.parent, row.source) if key} - known
        known |= await context(request).db(queries.reached, others, reach)
        for item in items:
            item.parent, item.source = (key if key in known else None for key in (item.parent, item.source))
    return items


def _describe(row: SnapshotRow) -> SnapshotInfo:
    fields = {
        name: getattr(row, name) for name in SnapshotInfo.model_fields.keys() - {"image", "architecture"}
    }
    return SnapshotInfo(**fields, image=row.image["name"], architecture=row.image["architecture"])
