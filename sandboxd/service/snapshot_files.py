"""Reading and comparing the files in snapshots. None of this needs a container."""

from collections.abc import AsyncGenerator, Iterator
from itertools import islice

from ..db import sandboxes, snapshots
from ..db.paging import invalid_cursor
from ..db.tables import SnapshotRow
from ..errors import InvalidRequestError
from ..guest.protocol.layout import HOME
from ..models import Change, Page, PathVersion, TreeEntry
from ..snapshots import browse, patches
from ..snapshots.contents import file_bytes
from ..snapshots.export import export
from ..snapshots.repository import DamageError
from ..snapshots.trees import Trees
from .caller import Caller
from .paging import Cursor, first_page, from_cursor, to_cursor

PATCH_BYTES_PER_PAGE = 8 << 20
LINEAGE_BATCH = 128


async def history(caller: Caller, name: str, path: str, cursor: Cursor, limit: int) -> Page[PathVersion]:
    ctx = caller.authorize_read(name)
    head, patterns = (await ctx.db(sandboxes.get, name)).head, caller.grant.sandboxes
    if cursor and not await ctx.db(snapshots.find, cursor, patterns):
        raise invalid_cursor()

    def lineage(start: str | None) -> Iterator[SnapshotRow]:
        while start:
            rows = ctx.db.run(snapshots.lineage, start, patterns, LINEAGE_BATCH + 1)
            yield from rows[:LINEAGE_BATCH]
            start = rows[-1].id if rows[LINEAGE_BATCH:] else None

    def read() -> Page[PathVersion]:
        versions = browse.history(Trees(ctx.repository), lineage(cursor or head), path)
        unseen = (version for version in versions if version.snapshot != cursor)
        return first_page(unseen, lambda version: version.snapshot, limit)

    return await ctx.repository.threads(read)


async def list_directory(
    caller: Caller, snapshot_id: str, path: str, cursor: Cursor, limit: int
) -> Page[TreeEntry]:
    """List a directory in order of name. For any other kind of file, return its own entry."""
    ctx, snapshot = await caller.load_snapshot(snapshot_id)
    trees = Trees(ctx.repository)

    def read() -> Page[TreeEntry]:
        where, entry = browse.find(trees, snapshot.tree, snapshot.image["cwd"], path, follow=True)
        if not (entry and entry.is_dir):
            single = browse.describe(*browse.get(trees, snapshot, path, follow=False))
            return Page(items=[single], next_cursor=None)
        last = from_cursor(cursor)
        rest = list(islice((c for c in trees.iter_children(entry, last) if c.name > last), limit + 1))
        items = [browse.describe(f"{where}/{child.name}", child) for child in rest[:limit]]
        return Page(items=items, next_cursor=to_cursor(rest[limit - 1].name) if rest[limit:] else None)

    return await ctx.repository.threads(read)


async def read_file(caller: Caller, snapshot_id: str, path: str) -> AsyncGenerator[bytes, None]:
    ctx, snapshot = await caller.load_snapshot(snapshot_id)
    trees = Trees(ctx.repository)

    def read() -> Iterator[bytes]:
        where, entry = browse.get(trees, snapshot, path, follow=True)
        if (info := browse.describe(where, entry)).type != "file":
            detail = f"{info.path} is a {info.type}, not a regular file."
            errno = "EISDIR" if info.type == "directory" else "ENXIO"
            raise InvalidRequestError("not_a_file", detail, errno=errno)
        yield from file_bytes(trees, entry)

    return ctx.repository.threads.iterate(read())


async def export_tar(caller: Caller, snapshot_id: str, path: str) -> AsyncGenerator[bytes, None]:
    ctx, snapshot = await caller.load_snapshot(snapshot_id)
    trees = Trees(ctx.repository)
    found = await ctx.repository.threads(browse.get, trees, snapshot, path, follow=True)
    return ctx.repository.threads.iterate(export(trees, *found))


async def diff(
    caller: Caller,
    snapshot_id: str,
    against: str | None,
    path: str,
    cursor: Cursor,
    limit: int,
    *,
    patch: bool,
    internal: bool,
) -> Page[Change]:
    """List what changed since `against`. The default is the snapshot's parent, or else its image."""
    ctx, new = await caller.load_snapshot(snapshot_id)
    query, trees = snapshots.get if against else snapshots.find, Trees(ctx.repository)
    old = await ctx.db(query, against or new.parent or "", caller.grant.sandboxes)

    def read() -> Page[Change]:
        (old_path, before), (new_path, after) = (
            browse.find(trees, tree, new.image["cwd"], path, follow=False)
            for tree in (old.tree if old else new.base, new.tree)
        )
        if not (before or after):
            browse.get(trees, new, path, follow=False)  # raises the error for a missing path
        top, hide = new_path if after else old_path, None if internal else HOME
        items, size, last = list[Change](), 0, ""
        changes = browse.changes(trees, before, after, top, after=from_cursor(cursor), hide=hide)
        found = list(islice(changes, limit + 1))
        entries = (entry for _, _, *sides in found[:limit] for entry in sides)
        texts = patches.read_small(trees, entries) if patch else {}
        for change, where, *sides in found:
            if len(items) == limit or size > PATCH_BYTES_PER_PAGE:
                return Page(items=items, next_cursor=to_cursor(last))
            change.patch = patches.patch(trees, change.path, sides[0], sides[1], texts) if patch else None
            items.append(change)
            size, last = size + len(change.patch or ""), where
        return Page(items=items, next_cursor=None)

    try:
        return await ctx.repository.threads(read)
    except DamageError as error:
        if not old:
            error.detail += " If that finds nothing, the image's tree is lost: compare with a snapshot."
        raise
