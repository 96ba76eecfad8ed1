"""The options that select many sandboxes, and the report of what was done to each."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from .. import models, units
from .completion import sandbox_names
from .options import parse_with
from .output.format import format_time
from .output.stdio import print_line, print_message, sanitize

SomeNames = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]", help="The sandboxes.", autocompletion=sandbox_names)
]
WithLabel = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="KEY[=VALUE]", help="Only with this label. Repeatable."),
]
Prefix = Annotated[str | None, typer.Option(metavar="TEXT", help="Only if the name begins with this.")]
OlderThan = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Only if created this long ago, such as 30d.")
]
UnusedFor = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Only if unused this long, such as 7d.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]


def parse_selector(
    label: list[str] | None,
    prefix: str | None,
    older_than: str | None,
    unused_for: str | None,
    image: str | None = None,
) -> models.SelectorArguments:
    """Return the conditions that were given."""
    selector: models.SelectorArguments = {}
    for key, equals, value in (item.partition("=") for item in label or []):
        if key in selector.setdefault("labels", {}):
            raise typer.BadParameter(
                f"{key!r} is given twice, but a label has one value.", param_hint="--label"
            )
        selector["labels"][key] = value if equals else None
    if prefix is not None:
        selector["prefix"] = prefix
    if image is not None:
        selector["image"] = image
    if older_than is not None:
        selector["older_than"] = _duration(older_than, "--older-than")
    if unused_for is not None:
        selector["unused_for"] = _duration(unused_for, "--unused-for")
    return selector


def check_one_way(names: list[str] | None, selector: models.SelectorArguments) -> None:
    if bool(names) == bool(selector):
        raise typer.BadParameter("give either names, or conditions such as --label.")


def print_outcome(dry_run: bool, *, stops: bool) -> Callable[[models.FleetOutcome], None]:
    """Make a callback that prints a line for each sandbox that is stopped or deleted."""

    def report(outcome: models.FleetOutcome) -> None:
        used = f"last used {format_time(outcome.last_used_at)}" if outcome.last_used_at else "never used"
        would, done = ("stop", "Stopped") if stops and outcome.persistent else ("delete", "Deleted")
        name = outcome.name + (" (not persistent)" if stops and not outcome.persistent else "")
        if outcome.error:
            print_message(sanitize(f"{outcome.name}: {outcome.error.detail}"))
        else:
            print_line(f"Would {would} {name}, {used}." if dry_run else f"{done} {name}.")

    return report


def exit_after(outcomes: list[models.FleetOutcome]) -> None:
    """Exit, with 1 if any sandbox failed."""
    if not outcomes:
        print_message("There is nothing to do: no sandbox was selected.")
    sys.exit(int(any(outcome.error for outcome in outcomes)))


def _duration(text: str, flag: str) -> float:
    seconds = parse_with(units.parse_duration, text, flag)
    if seconds is None or not seconds >= 0:
        raise typer.BadParameter(f"{text!r} is neither seconds nor a duration such as 7d.", param_hint=flag)
    return seconds
