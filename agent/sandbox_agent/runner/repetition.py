"""Notices when the model goes round in circles."""

import re
from collections.abc import Sequence

from ..history.conversation import ToolUse

LONGEST_CYCLE = 3
# What differs between two runs of the same failing test: durations, times of day, and addresses.
_NOISE = re.compile(
    r"(?<![\d.])(\d{1,9}m)?\d{1,9}(\.\d{1,9})? ?([mµun]?s|secs?|seconds?)\b|\b\d\d?:\d\d:\d\d([.,]\d+)?"
    r"|\b0x[0-9a-f]{6,}|duration_ms:? [\d.]+"
)
_FAILURE = re.compile(r"fail|error", re.IGNORECASE)  # after `| tail`, a failure has the exit code 0
_WAITS = re.compile(r"(^|[;&|(\n]|\b(do|then))\s*sleep\s+[\d.$]")


def count_repeats(rounds: Sequence[Sequence[ToolUse]], limit: int) -> int:
    """Return how often the last round, or the last cycle of rounds, has come in a row, up to `limit`."""
    marks = [_mark(uses) for uses in rounds[-LONGEST_CYCLE * limit :]]
    most = 1
    for length in range(1, LONGEST_CYCLE + 1):
        count = 1
        while count < limit and len(marks) >= (count + 1) * length:
            if marks[-(count + 1) * length : -count * length] != marks[-length:]:
                break
            count += 1
        most = max(most, count)
    return most


def _mark(uses: Sequence[ToolUse]) -> object:
    """Return a value that is equal for equal rounds. A round that sleeps is polling, and equals no other."""
    marks = []
    for use in uses:
        assert use.result
        if use.call.name == "bash" and _WAITS.search(str(use.call.input.get("command"))):
            return object()
        text = use.result.text.replace(use.call.id, "")  # paths contain the id
        result = _NOISE.sub("", text) if use.result.is_error or _FAILURE.search(text) else text
        marks.append((use.call.name, use.call.input, result, use.result.media))
    return marks
