"""The difference between two trees. It reads only the directories that differ."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .trees import Entry, Trees


class Difference(NamedTuple):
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
    skip: Callable[[str], bool] = lambda path: False,
) -> Iterator[Difference]:
    """Parents before children, in order of name. A skipped path is left out with all below it."""
    stack = [Difference(path, old, new)] if old != new else []
    while stack:
        yield (difference := stack.pop())
        path, old, new = difference
        if _node(old) != _node(new) and (_node(new) or into_removed):
            before, after = trees.children(old), trees.children(new)
            below = [
                Difference(f"{path}/{name}", before.get(name), after.get(name))
                for name in sorted(before.keys() | after.keys())
                if before.get(name) != after.get(name) and not skip(f"{path}/{name}")
            ]
            trees.prefetch(
                side for each in below if each.new or into_removed for side in (each.old, each.new)
            )
            stack += reversed(below)


def _node(entry: Entry | None) -> str | None:
    return entry.content if entry and entry.is_dir else None
