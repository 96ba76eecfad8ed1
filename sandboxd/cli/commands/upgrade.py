"""`upgrade`: moves sandboxes onto a newer image."""

from __future__ import annotations

from typing import Annotated

import typer

from ... import models
from ...client import Client
from ...errors import ConnectionFailedError, SandboxdError, UnauthorizedError
from ..options import Json
from ..output.format import plural, print_json, suggest_command
from ..output.stdio import print_line, print_message, sanitize
from ..selection import Prefix, SomeNames, WithLabel, check_one_way, exit_after, parse_selector

MAX_SHOWN = 20
RESOLUTIONS = {"user": "yours kept", "merged": "merged", "image": "image's"}


def upgrade(
    names: SomeNames = None,
    image: Annotated[
        str | None,
        typer.Option("--image", metavar="IMAGE", help="The new image. Default: each one's own tag."),
    ] = None,
    from_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="Only if it has the image of this name or id now.")
    ] = None,
    label: WithLabel = None,
    prefix: Prefix = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what both sides changed.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Accept another distribution or release.")] = False,
    as_json: Json = False,
) -> None:
    """Lay sandboxes' changes over a newer image. Their processes end, and a rollback undoes it."""
    client, selector = Client(), parse_selector(label, prefix, None, None, from_image)
    check_one_way(names, selector)

    def report(outcome: models.FleetOutcome) -> None:
        if outcome.error:
            print_message(sanitize(f"{outcome.name}: {outcome.error.detail}".replace("`force`", "--force")))
        elif outcome.upgrade and not as_json:
            _print_result(outcome.upgrade)

    def upgrade_one(name: str) -> models.FleetOutcome:
        outcome = models.FleetOutcome(name=name, last_used_at=None)
        try:
            outcome.upgrade = client.sandbox(name, create=False).upgrade(image, dry_run=dry_run, force=force)
        except (ConnectionFailedError, UnauthorizedError):
            raise
        except SandboxdError as error:
            outcome.error = models.Problem.of(error)
        report(outcome)
        return outcome

    if names:
        outcomes = list(map(upgrade_one, names))
    else:
        outcomes = client.upgrade_sandboxes(
            image, force=force, dry_run=dry_run, on_outcome=report, **selector
        )
    if as_json:
        print_json([outcome.upgrade for outcome in outcomes if outcome.upgrade])
    exit_after(outcomes)


def _print_result(result: models.UpgradeResult) -> None:
    if result.image_id == result.previous_image_id:
        return print_line(f"{result.name} already has the current {result.image}.")
    verb = "Would upgrade" if result.dry_run else "Upgraded"
    both = f"The sandbox and the new image both changed {plural(result.conflict_count, 'path')}:"
    print_line(
        f"{verb} {result.name} to {result.image}. {both if result.conflicts else 'No files conflict.'}"
    )
    in_order = sorted(result.conflicts, key=lambda conflict: conflict.resolution != "user")
    for conflict in (shown := in_order if result.dry_run else in_order[:MAX_SHOWN]):
        print_line(
            sanitize(f"  {RESOLUTIONS.get(conflict.resolution, conflict.resolution):11} {conflict.path}")
        )
    if result.conflict_count > len(shown):
        print_line(f"  and {result.conflict_count - len(shown)} more")
    if result.held_back:
        advice = "`apt-get upgrade` in the sandbox updates them together with its own."
        print_line(sanitize(f"These packages are held back: {', '.join(result.held_back)}. {advice}"))
    if result.start_error:
        print_message(sanitize(f"{result.name} could not be started again: {result.start_error}"))
    if result.replaced_snapshot:
        suggest_command("To undo:", "rollback", result.name, result.replaced_snapshot)
    return None
