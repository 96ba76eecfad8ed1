"""Compares two trees, reading only the directories that differ."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from .trees import Entry, Trees

BATCH = 256


class Difference(NamedTuple):
    """A path whose entry differs. `old` is None if the path was added, and `new` if it was removed."""

    path: str
    old: Entry | None
    new: Entry | None


def differences(
    trees: Trees,
    old: Entry | None,
    new: Entry | None,
    path: str = "",
    *,
    into_removed: bool = False,
    hide: str | None = None,
    first: str = "",
    eager: bool = False,
    enter: Callable[[Difference], bool] | None = None,
) -> Iterator[Difference]:
    """Yield every difference at or below `path`: parents before their children, in order of name.

    The path `hide` is left out with everything below it. So are the paths before `first`, except for its
    parents. The content of a removed directory is listed only with `into_removed`. With `eager`, for a caller
    that will read to the end, added directories are read far ahead. If `enter` is false for a directory that
    was just yielded, its content is skipped.
    """

    def children(parent: Difference) -> Iterator[Difference]:
        start = first[len(parent.path) + 1 :].partition("/")[0] if first.startswith(f"{parent.path}/") else ""
        shared = set(trees.pages(parent.old)).intersection(trees.pages(parent.new))
        pairs = _paired(*(trees.iter_children(side, start, shared) for side in (parent.old, parent.new)))
        changed = (Difference(f"{parent.path}/{name}", old, new) for name, old, new in pairs if old != new)
        wanted = (item for item in changed if item.path != hide)
        while batch := list(islice(wanted, BATCH)):
            to_enter = [item for item in batch if item.new or into_removed]
            trees.prefetch_below(item.new for item in batch if eager and not item.old)
            trees.prefetch(side for item in to_enter for side in (item.old, item.new))
            yield from batch

    stack = [iter([Difference(path, old, new)])] if old != new else []
    while stack:
        if not (difference := next(stack[-1], None)):
            stack.pop()
            continue
        yield difference
        has_changes = _node(difference.old) != _node(difference.new) and (
            _node(difference.new) or into_removed
        )
        if has_changes and (not enter or enter(difference)):
            stack.append(children(difference))


def _paired(olds: Iterator[Entry], news: Iterator[Entry]) -> Iterator[tuple[str, Entry | None, Entry | None]]:
    """Merge two sorted directories. Yields each name with its old and its new entry, or None for either."""
    old, new = next(olds, None), next(news, None)
    while old or new:
        if old and new and old.name == new.name:  # by far the most common case
            yield new.name, old, new
            old, new = next(olds, None), next(news, None)
            continue
        name = min(entry.name for entry in (old, new) if entry)
        before, after = (entry if entry and entry.name == name else None for entry in (old, new))
        yield name, before, after
        old = next(olds, None) if before else old
        new = next(news, None) if after else new


def _node(entry: Entry | None) -> str | None:
    return entry.content if entry and entry.is_dir else None
