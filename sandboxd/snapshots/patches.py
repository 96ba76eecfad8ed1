"""Makes unified diffs of text files in snapshots."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from difflib import Match, SequenceMatcher

from .contents import file_bytes
from .trees import Entry, Trees

MAX_PREFETCH = 8 << 10
MAX_TEXT = 1 << 20
MAX_PASSES = 50  # how many times the matcher may scan the whole file


def read_small(trees: Trees, entries: Iterable[Entry | None]) -> dict[str, bytes]:
    """Fetch the content of the small files among `entries` with one read, to pass to `patch`."""
    files = (entry for entry in entries if entry and entry.is_file and entry.size <= MAX_PREFETCH)
    return trees.repository.read(file.content for file in files if file.content)


def patch(
    trees: Trees, path: str, old: Entry | None, new: Entry | None, prefetched: Mapping[str, bytes]
) -> str | None:
    """Return a unified diff of two versions of a file. `prefetched` has content by blob id.

    Returns None unless each version is absent or is text: UTF-8 without NUL, of at most 1 MiB.
    """
    before, after = _lines(trees, old, prefetched), _lines(trees, new, prefetched)
    if before is None or after is None:
        return None
    if before == after:
        return ""
    header = f"--- {_label('a', path, old)}\n+++ {_label('b', path, new)}\n"
    return header + "".join(_hunks(before, after))


class _Matcher(SequenceMatcher[str]):
    """A matcher with a work budget, because difflib takes quadratic time on scattered edits.

    Once the budget is used up, the remaining lines count as replaced.
    """

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__(None, before, after)
        self._budget = MAX_PASSES * len(before) + 100_000

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._budget -= (ahi or 0) - alo
        return super().find_longest_match(alo, ahi, blo, bhi) if self._budget > 0 else Match(alo, blo, 0)


def _hunks(before: list[str], after: list[str]) -> Iterator[str]:
    for group in _Matcher(before, after).get_grouped_opcodes(3):
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n"
        for tag, a_start, a_end, b_start, b_end in group:
            lines = [(" " if tag == "equal" else "-") + line for line in before[a_start:a_end]]
            if tag != "equal":
                lines += [f"+{line}" for line in after[b_start:b_end]]
            for line in lines:
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _span(start: int, end: int) -> str:
    """Format a range of lines for a hunk's header. An empty range names the line before it."""
    return f"{start + 1 if end > start else start},{end - start}"


def _label(side: str, path: str, entry: Entry | None) -> str:
    if not entry:
        return "/dev/null"
    if not path.isprintable():
        return json.dumps(side + path, ensure_ascii=False)
    return side + path + ("\t" if " " in path else "")  # the tab tells `patch` where the name ends


def _lines(trees: Trees, entry: Entry | None, prefetched: Mapping[str, bytes]) -> list[str] | None:
    """Return a file's lines: none if it is absent, and None if it is not text."""
    if not entry:
        return []
    if not entry.is_file or entry.size > MAX_TEXT:
        return None
    if len(data := prefetched.get(entry.content or "", b"")) != entry.size:
        data = b"".join(file_bytes(trees, entry))
    if b"\0" in data:
        return None
    try:
        return io.StringIO(data.decode(), newline="\n").readlines()
    except UnicodeDecodeError:
        return None
