"""The difference between two trees. It reads only the directories that differ."""

from collections.abc import Iterator
from typing import NamedTuple

from .trees import Entry, Trees


class Difference(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None


def differences(trees: Trees, old: Entry | None, new: Entry | None, path: str = "") -> Iterator[Difference]:
    """Parents before children, in order of name. Of a removed directory, only the directory is given."""
    stack = [Difference(path, old, new)] if old != new else []
    while stack:
        yield (difference := stack.pop())
        path, old, new = difference
        if new and new.is_dir and not (old and old.is_dir and old.content == new.content):
            before, after = trees.children(old), trees.children(new)
            names = sorted(
                name for name in before.keys() | after.keys() if before.get(name) != after.get(name)
            )
            trees.prefetch(side.get(name) for name in names if name in after for side in (before, after))
            stack += [
                Difference(f"{path}/{name}", before.get(name), after.get(name)) for name in reversed(names)
            ]
