"""The model for the rows of a sandbox's timeline."""

from datetime import datetime
from typing import Literal

from .base import Open, Reply
from .commands import CommandSummary
from .snapshots import DiffSummary


class TimelineItem(Reply):
    """Something that happened in a sandbox, or to it."""

    id: str
    kind: Open[Literal["turn", "snapshot", "command", "session", "failure"]]
    at: datetime
    text: str
    """A turn's prompt, a command, or else a sentence that says what happened."""
    detail: str | None = None
    """A snapshot's note, who ran a command, or the cause of a failure."""
    label: str | None = None
    """A snapshot's label."""
    command: CommandSummary | None = None
    changes: DiffSummary | None = None
    """For a turn or a snapshot: the first few paths that changed, and the snapshots before and after."""
