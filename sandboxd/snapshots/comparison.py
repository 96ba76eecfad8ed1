"""Orders and summarises the changes between two trees, so that a person's own files come first.

The changes fall into three parts: the working directory, the rest of the filesystem, and the generated
folders in either.
"""

import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..guest.protocol.layout import HOME
from ..models import DiffSummary, SummaryItem
from .browse import KINDS, change_kind, display_name
from .difference import Difference, differences
from .generated import is_generated
from .trees import Trees

WORK, ELSEWHERE, GENERATED = PARTS = range(3)
FOLD_ABOVE = 100


class _Line(NamedTuple):
    difference: Difference
    folded: Literal["generated", "large"] | None = None
    files: int | None = None


@dataclass
class _Lines:
    """Counts lines, and keeps only the first `room` of them."""

    room: int
    kept: list[_Line] = field(default_factory=list)
    count: int = 0

    def add(self, line: _Line) -> None:
        self.count += 1
        if self.count <= self.room:
            self.kept.append(line)

    def extend(self, others: "_Lines") -> None:
        self.kept += others.kept[: self.room - len(self.kept)]
        self.count += others.count


@dataclass
class _Folder:
    """A changed folder that the summary is still reading."""

    difference: Difference
    lines: _Lines
    files: int = 0


@dataclass
class Comparison:
    """The changes at and below the path `top`. `cwd` is the working directory, with its links resolved.

    Without `deletions`, paths that only the old side has are left out.
    """

    trees: Trees
    top: Difference
    cwd: str
    hide: str | None = HOME
    deletions: bool = True

    def part(self, part: int, first: str = "") -> Iterator[Difference]:
        """Yield one part's differences in order of path, from the path `first` and its parents on."""
        for difference, generated in self._outline(first):
            if generated and part == GENERATED:
                yield from self._walk(difference, first)
            elif not generated and part == (WORK if _is_within(difference.path, self.cwd) else ELSEWHERE):
                yield difference

    def has_changes(self, top: Difference | None = None) -> bool:
        return any(change_kind(old, new) for _, old, new in self._walk(top or self.top))

    def summary(self, snapshot: str, against: str | None, limit: int, *, folders: bool = True) -> DiffSummary:
        """Summarise the changes in at most `limit` items. A generated folder is one item, and is not read.

        Without `folders`, a folder whose content is listed gets no item of its own.
        """
        work, elsewhere, generated = (_Lines(limit) for _ in PARTS)
        totals, stack = Counter[str](), [_Folder(self.top, elsewhere)]

        def close_folder() -> None:
            folder, parent = stack.pop(), stack[-1]
            difference, parent.files = folder.difference, parent.files + folder.files
            lines = work if difference.path == self.cwd else parent.lines
            if folder.lines.count > FOLD_ABOVE and self._may_fold(difference):
                return lines.add(_Line(difference, "large", folder.files))
            is_empty = not (folder.lines.count or folder.files)
            if change_kind(difference.old, difference.new) and (
                folders or is_empty or _changes_type(difference)
            ):
                lines.add(_Line(difference))
            return lines.extend(folder.lines)

        for difference, is_folded in self._outline():
            path, old, new = difference
            while len(stack) > 1 and not path.startswith(f"{stack[-1].difference.path}/"):
                close_folder()
            if is_folded:
                if self.has_changes(difference):
                    generated.add(_Line(difference, "generated"))
            elif (old and old.is_dir) or (new and new.is_dir):
                totals["modified"] += _changes_type(difference)
                stack.append(_Folder(difference, _Lines(limit)))
            elif kind := change_kind(old, new):
                totals[kind] += 1
                stack[-1].files += 1
                stack[-1].lines.add(_Line(difference))
        while len(stack) > 1:
            close_folder()
        work.extend(elsewhere)
        work.extend(generated)
        items = [_describe(line) for line in work.kept]
        counts = {"more": work.count - len(items), **totals}
        return DiffSummary.model_validate({"snapshot": snapshot, "against": against, "items": items} | counts)

    def _outline(self, first: str = "") -> Iterator[tuple[Difference, bool]]:
        """Yield each difference and whether it is a generated folder, whose content is then skipped."""
        generated = False
        found = self._walk(self.top, first, lambda: not generated)
        for difference in found:
            entry = difference.new or difference.old
            assert entry
            generated = entry.is_dir and is_generated(self.trees, difference) and self._may_fold(difference)
            yield difference, generated

    def _walk(
        self, top: Difference, first: str = "", enter: Callable[[], bool] = lambda: True
    ) -> Iterator[Difference]:
        """Yield differences. If a file replaces a folder, its content counts even without `deletions`."""
        is_wanted, last_file = True, None
        found = differences(
            self.trees, top.old, top.new, top.path,
            into_removed=True, hide=self.hide, first=first, enter=lambda _: is_wanted and enter(),
        )  # fmt: skip
        for difference in found:
            path, _, new = difference
            last_file = path if new and not self.deletions and not new.is_dir else last_file
            if is_wanted := bool(new or self.deletions or (last_file and _is_within(path, last_file))):
                yield difference

    def _may_fold(self, folder: Difference) -> bool:
        """Never fold the folder that was asked for, nor the working directory or a folder above it."""
        return folder.path != self.top.path and not _is_within(self.cwd, folder.path)


def _changes_type(difference: Difference) -> bool:
    return bool(difference.old and difference.new and difference.old.is_dir != difference.new.is_dir)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _describe(line: _Line) -> SummaryItem:
    path, old, new = line.difference
    entry = new or old
    assert entry
    return SummaryItem(
        path=display_name(path) or "/",
        change=change_kind(old, new) or "modified",
        type=KINDS[stat.S_IFMT(entry.mode)],
        folded=line.folded,
        files=line.files,
        size_change=(new.size if new else 0) - (old.size if old else 0),
    )
