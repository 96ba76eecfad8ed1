"""Formats the changes between two snapshots."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ... import models
from .format import format_size, plural
from .stdio import print_message, sanitize


def format_change(change: models.Change) -> str:
    slash = "/" if change.type == "directory" and change.path != "/" else ""
    return f"{change.change:10}{sanitize(change.path)}{slash}"


def summary_lines(summary: models.DiffSummary) -> Iterator[str]:
    for item in summary.items:
        if not item.folded:
            yield format_change(item)
        else:
            content = "generated" if item.files is None else plural(item.files, "file")
            growth = f"{'-' if item.size_change < 0 else '+'}{format_size(abs(item.size_change))}"
            yield f"{format_change(item)}  ({content}, {growth})"
    if summary.more:
        yield f"and {summary.more:,} more"


def format_totals(summary: models.DiffSummary) -> str:
    if not summary.items:
        return "No file changed."
    totals = f"Files: {summary.added:,} added, {summary.modified:,} modified, {summary.deleted:,} deleted"
    has_generated = any(item.folded == "generated" for item in summary.items)
    return totals + (", besides those in generated folders." if has_generated else ".")


def patches(changes: Iterable[models.Change]) -> Iterator[bytes]:
    """Yield the changes' patches. Changes without one are noted on stderr, so stdout stays a valid patch."""
    for change in changes:
        if change.patch:
            yield change.patch.encode()
        elif change.type != "directory":
            reason = "is not a text file of at most 1 MiB" if change.patch is None else "no line differs"
            print_message(f"Not in the patch: {change.path} was {change.change}, but {reason}.")
