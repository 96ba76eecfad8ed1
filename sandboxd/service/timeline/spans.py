"""Groups a sandbox's snapshots into rows: a turn, a run of automatic snapshots, or one other."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise

from ...db.snapshots import is_origin
from ...db.tables import SnapshotRow
from ...models import DiffSummary, TimelineItem
from ...snapshots.repository import DamageError
from ...snapshots.trees import Trees
from ..diffs import compare

PATHS_SHOWN = 5
CACHE_SIZE = 1000
TEXTS = {
    "auto": "Automatic snapshot",
    "manual": "Snapshot",
    "turn": "Saved before a turn",
    "turn_end": "Saved after a turn",
    "setup": "Set up",
    "pause": "Saved at a pause",
    "restore": "Saved for a restore or its preview",
    "fork": "Saved for a fork",
}

_summaries: dict[tuple[str | None, str], DiffSummary] = {}
"""By the ids of both snapshots, which never change. The console asks for the same rows again and again."""


@dataclass
class Span:
    """The changes from the snapshot `old`, or from the image, to the snapshot `new`."""

    old: SnapshotRow | None
    new: SnapshotRow
    count: int = 1
    is_turn: bool = False

    @property
    def at(self) -> datetime:
        return self.old.created_at if self.is_turn and self.old else self.new.created_at

    @property
    def id(self) -> str:
        return f"turn.{self.old.id}" if self.is_turn and self.old else f"snapshot.{self.new.id}"

    def describe(self, trees: Trees) -> TimelineItem | None:
        """Return the row, or None for a routine snapshot in which no file changed."""
        new, item = self.new, TimelineItem(id=self.id, kind="snapshot", at=self.at, text=self._text())
        if self.is_turn:
            item.kind = "turn"
        else:
            item.label, item.detail = new.label, None if new.reason in ("turn", "restored") else new.note
        try:
            item.changes = self._summary(trees)
        except DamageError as error:
            return item.model_copy(update={"kind": "failure", "detail": error.detail})
        is_notable = self.is_turn or item.label or new.reason == "manual" or new.source or is_origin(new)
        return item if item.changes.items or is_notable else None

    def _text(self) -> str:
        if self.is_turn and self.old:
            return self.old.note or "A turn"
        if is_origin(self.new):
            return "Created from a snapshot" if self.new.source else "Created from a template"
        if self.new.reason == "rollback" and self.new.source:
            return "Rolled back"
        if self.old and self.old.image["id"] != self.new.image["id"]:
            return f"Upgraded to {self.new.image['name']}"
        if self.new.reason == "restored" and self.new.note:
            return self.new.note
        if self.count > 1:
            return f"{self.count} automatic snapshots"
        return TEXTS.get(self.new.reason, "Saved at a stop")

    def _summary(self, trees: Trees) -> DiffSummary:
        old = self.new if is_origin(self.new) and not self.is_turn else self.old  # nobody changed these files
        key = old.id if old else None, self.new.id
        if not (summary := _summaries.get(key)):
            comparison = compare(trees, old.tree if old else self.new.base, self.new)
            summary = comparison.summary(self.new.id, key[0], PATHS_SHOWN, folders=False)
            if len(_summaries) >= CACHE_SIZE:
                _summaries.clear()
            _summaries[key] = summary
        return summary


def spans(snapshots: list[SnapshotRow]) -> list[Span]:
    """Group all of a sandbox's snapshots, and return the groups newest first."""
    line = sorted(snapshots, key=lambda snapshot: snapshot.created_at)
    starts = [n for n, snapshot in enumerate(line) if snapshot.reason == "turn"]
    found = _outside_turns(None, line[: starts[0] + 1] if starts else line)
    for start, following in pairwise([*starts, len(line)]):
        end = _end_of_turn(line, start, following)
        found.append(Span(line[start], line[end], is_turn=True))
        found += [
            Span(line[n - 1], line[n])
            for n in range(start + 1, end + 1)
            if line[n].label or line[n].reason in ("manual", "restored")
        ]
        found += _outside_turns(line[end], line[end + 1 : following + 1])
    return sorted(found, key=lambda span: (span.at, span.id), reverse=True)


def _end_of_turn(line: list[SnapshotRow], start: int, following: int) -> int:
    """Find a turn's last `turn_end` before the following turn, or before a rollback that took it back.

    Both have the same note, so the end of a turn whose start has expired is not mistaken for this turn's.
    A turn without one is still running or was cut off, and has the automatic snapshots that came next.
    """
    within = range(start + 1, next((n for n in range(start, following) if line[n].source), following))
    ends = [n for n in within if (line[n].reason, line[n].note) == ("turn_end", line[start].note)]
    if ends:
        return ends[-1]
    return next((n for n in within if line[n].reason not in ("auto", "restore")), within.stop) - 1


def _outside_turns(old: SnapshotRow | None, line: list[SnapshotRow]) -> list[Span]:
    """Make a span of each snapshot, and one span of each run of automatic snapshots."""
    found = []
    for _, group in groupby(line, lambda row: row.id if row.label or row.reason != "auto" else None):
        run = list(group)
        found.append(Span(old, run[-1], len(run)))
        old = run[-1]
    return found
