"""Reading the files in snapshots. None of this needs a container."""

from collections.abc import AsyncGenerator, Iterator
from itertools import islice

from ..db import sandboxes, snapshots
from ..db.paging import invalid_cursor
from ..db.tables import SnapshotRow
from ..errors import InvalidRequestError
from ..lifecycle import Context
from ..models import Page, PathVersion, TreeEntry
from ..snapshots import browse
from ..snapshots.contents import file_bytes
from ..snapshots.export import export
from ..snapshots.trees import Trees
from .caller import Caller
from .paging import Cursor, first_page, from_cursor, to_cursor

LINEAGE_BATCH = 128


async def history(caller: Caller, name: str, path: str, cursor: Cursor, limit: int) -> Page[PathVersion]:
    ctx = caller.authorize_read(name)
    head, patterns = (await ctx.db(sandboxes.get, name)).head, caller.grant.sandboxes
    if cursor and not await ctx.db(snapshots.find, cursor, patterns):
        raise invalid_cursor()

    def read() -> Page[PathVersion]:
        versions = browse.history(Trees(ctx.repository), lineage(ctx, cursor or head, patterns), path)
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


def lineage(ctx: Context, start: str | None, patterns: list[str]) -> Iterator[SnapshotRow]:
    """Yield a snapshot and its ancestors. This blocks, so call it on a thread."""
    while start:
        rows = ctx.db.run(snapshots.lineage, start, patterns, LINEAGE_BATCH + 1)
        yield from rows[:LINEAGE_BATCH]
        start = rows[-1].id if rows[LINEAGE_BATCH:] else None
