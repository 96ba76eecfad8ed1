"""Builds a new tree from an old tree and a set of changes."""

from dataclasses import dataclass, field

from .trees import Entry, Trees, write_directory
from .writer import Writer

MAX_SIZE = 2**63 - 1  # sparse files can claim more than a database column holds


@dataclass(slots=True)
class _Edit:
    entry: Entry | None = None  # None leaves the entry as it is
    removed: bool = False
    edits: dict[str, "_Edit"] = field(default_factory=dict)


class Edits:
    """Collects changes to paths in memory, until `write` applies them to a tree."""

    def __init__(self) -> None:
        self._top = _Edit()
        self.count = 0

    def put(self, path: str, entry: Entry) -> None:
        """Create or replace the entry at `path`. A directory with no `content` keeps its children."""
        self._at(path).entry = entry

    def remove(self, path: str) -> None:
        self._at(path).removed = True

    def write(self, trees: Trees, writer: Writer, base: str | None) -> tuple[str, Entry]:
        """Apply the changes to the tree `base`, and return the new tree's id and its root.

        Changes below a path that is not a directory are ignored. This does not recurse, because trees can be
        very deep: it opens the changed directories top down, and then writes them bottom up.
        """
        top = trees.entries(base) if base else {}
        # For each directory: its edit, its entries, its parent's entries, and its name there.
        opened = [(self._top, top, top, "")]
        for edit, entries, _, _ in opened:
            trees.prefetch(entries.get(name) for name in edit.edits)
            for name, change in edit.edits.items():
                old = entries.pop(name, None) if change.removed else entries.get(name)
                new = change.entry or (None if change.removed else old)
                if new:
                    entries[name] = new
                if new and new.is_dir:
                    previous = None if change.removed else old
                    source = new if new.content else previous
                    opened.append((change, trees.children(source), entries, name))
        for _, entries, parent, name in reversed(opened[1:]):
            size = min(MAX_SIZE, sum(entry.size for entry in entries.values()))
            parent[name] = parent[name]._replace(content=write_directory(writer, entries.values()), size=size)
        if "" not in top or not top[""].is_dir:
            raise ValueError("the tree has no root directory")
        return write_directory(writer, top.values()), top[""]

    def _at(self, path: str) -> _Edit:
        """Return the edit for `path`, creating it and its parents if needed."""
        edit = self._top
        for name in path.split("/"):
            if name not in edit.edits:
                edit.edits[name] = _Edit()
                self.count += 1
            edit = edit.edits[name]
        return edit
