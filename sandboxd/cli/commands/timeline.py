"""`timeline`: what happened in a sandbox, with the paths that changed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Annotated

import typer

from ... import models, units
from ...client import Client
from ..options import Json, Name, Since, parse_with
from ..output.changes import summary_lines
from ..output.format import format_time, print_json
from ..output.stdio import print_line, print_message, sanitize

INDENT = " " * 21
MAX_TEXT = 200


def show_timeline(
    name: Name,
    since: Since = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="Show the last N rows.")] = 50,
    as_json: Json = False,
) -> None:
    """Show a sandbox's turns, commands, snapshots and stops, oldest first."""
    start = parse_with(units.parse_past_time, since, "--since")
    found = takewhile(
        lambda item: not start or item.at >= start, Client().sandbox(name, create=False).timeline()
    )
    items = list(islice(found, limit))[::-1]
    if any(found):
        print_message("There are older rows. Raise --limit to see them.")
    if as_json:
        return print_json(items)
    if not items:
        print_message("Nothing happened in that time." if start else f"{name} has never run.")
    for item in items:
        print_line(f"{format_time(item.at)}  " + f"\n{INDENT}".join(_lines(item)))
    return None


def _lines(item: models.TimelineItem) -> Iterator[str]:
    command, changes = item.command, item.changes
    remarks = [item.label and f"labelled {item.label}", item.detail]
    if command:
        remarks.append(command.state if command.exit_code is None else f"exit {command.exit_code}")
    if changes:
        remarks.append(" to ".join(id[:8] for id in dict.fromkeys((changes.against, changes.snapshot)) if id))
    remark = "; ".join(filter(None, remarks))
    text = {"turn": "Turn: ", "command": "$ "}.get(item.kind, "") + _one_line(item.text)
    yield f"{text}  ({_one_line(remark)})" if remark else text
    yield from (f"  {line}" for line in summary_lines(changes)) if changes else ()


def _one_line(text: str) -> str:
    words = " ".join(text.split())
    return sanitize(words if len(words) <= MAX_TEXT else f"{words[:MAX_TEXT]}...")
