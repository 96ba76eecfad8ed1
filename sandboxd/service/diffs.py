"""Comparing two snapshots: every change with its patch, or a summary. Neither needs a container."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import TypeVar

from ..db import snapshots
from ..db.paging import invalid_cursor
from ..db.tables import SnapshotRow
from ..errors import InvalidRequestError
from ..guest.protocol.layout import HOME
from ..models import Change, DiffOrder, DiffSummary, Page
from ..snapshots import browse, patches
from ..snapshots.comparison import PARTS, Comparison
from ..snapshots.difference import Difference
from ..snapshots.repository import DamageError
from ..snapshots.trees import Entry, Trees
from .caller import Caller
from .paging import Cursor, from_cursor, to_cursor

T = TypeVar("T")

PATCH_BYTES_PER_PAGE = 8 << 20


async def diff(
    caller: Caller,
    snapshot_id: str,
    against: str | None,
    since: datetime | None,
    path: str,
    cursor: Cursor,
    limit: int,
    *,
    patch: bool,
    internal: bool,
    order: DiffOrder = "path",
) -> Page[Change]:
    """List what changed since `against` or a time, by default since the snapshot's parent or its image."""

    def read(comparison: Comparison, _: str | None) -> Page[Change]:
        comparison.hide, trees = None if internal else HOME, comparison.trees
        items, size, last = list[Change](), 0, ""
        listing = _by_path if order == "path" else _by_relevance
        found = list(islice(listing(comparison, from_cursor(cursor)), limit + 1))
        entries = (entry for _, _, *sides in found[:limit] for entry in sides)
        texts = patches.read_small(trees, entries) if patch else {}
        for change, position, *sides in found:
            if len(items) == limit or size > PATCH_BYTES_PER_PAGE:
                return Page(items=items, next_cursor=to_cursor(last))
            change.patch = patches.patch(trees, change.path, sides[0], sides[1], texts) if patch else None
            items.append(change)
            size, last = size + len(change.patch or ""), position
        return Page(items=items, next_cursor=None)

    return await _read_comparison(caller, snapshot_id, against, since, path, read)


async def summary(
    caller: Caller, snapshot_id: str, against: str | None, since: datetime | None, path: str, limit: int
) -> DiffSummary:
    """Summarise what changed since the snapshot `against`, or since a time. The default is as in `diff`."""

    def read(comparison: Comparison, old_id: str | None) -> DiffSummary:
        return comparison.summary(snapshot_id, old_id, limit)

    return await _read_comparison(caller, snapshot_id, against, since, path, read)


def compare(trees: Trees, old_tree: str, new: SnapshotRow, path: str = "/") -> Comparison:
    """Find a path in a tree and in a snapshot. This blocks, so call it on a thread."""
    cwd = new.image["cwd"]
    (old_path, before), (new_path, after) = (
        browse.find(trees, tree, cwd, path, follow=False) for tree in (old_tree, new.tree)
    )
    top = Difference(new_path if after else old_path, before, after)
    return Comparison(trees, top, browse.find(trees, new.tree, "/", cwd, follow=True)[0])


async def _read_comparison(
    caller: Caller,
    snapshot_id: str,
    against: str | None,
    since: datetime | None,
    path: str,
    read: Callable[[Comparison, str | None], T],
) -> T:
    """Choose the older side, and call `read` on a thread with the comparison and that side's id."""
    if against and since:
        raise InvalidRequestError("invalid_request", "Give either `against` or `since`.")
    ctx, new = await caller.load_snapshot(snapshot_id)
    if since:
        old = await ctx.db(snapshots.head_at, new, since)
    else:
        query = snapshots.get if against else snapshots.find
        old = await ctx.db(query, against or new.parent or "", caller.grant.sandboxes)

    def work() -> T:
        comparison = compare(Trees(ctx.repository), old.tree if old else new.base, new, path)
        if not (comparison.top.old or comparison.top.new):
            browse.get(comparison.trees, new, path, follow=False)  # raises the error for a missing path
        return read(comparison, old.id if old else None)

    try:
        return await ctx.repository.threads(work)
    except DamageError as error:
        if not old:
            error.detail += " If that finds nothing, the image's tree is lost: compare with a snapshot."
        raise


Listed = tuple[Change, str, Entry | None, Entry | None]
"""A change, the position from which the list goes on after it, and its old and new entries."""


def _by_path(comparison: Comparison, after: str) -> Iterator[Listed]:
    path, old, new = comparison.top
    return browse.changes(comparison.trees, old, new, path, after=after, hide=comparison.hide)


def _by_relevance(comparison: Comparison, position: str) -> Iterator[Listed]:
    """List the parts in turn. A position is a part's digit, followed by a path."""
    digit, after = position[:1] or "0", position[1:]
    if digit not in map(str, PARTS):
        raise invalid_cursor()
    for part in PARTS[int(digit) :]:
        for change, path, old, new in browse.as_changes(comparison.part(part, after), after):
            yield change, f"{part}{path}", old, new
        after = ""
