"""`events` and `webhook ...`: shows what happened to sandboxes, and has that delivered elsewhere."""

from __future__ import annotations

from itertools import islice
from typing import Annotated

import typer

from ... import models
from ...client import Client
from ..errors import run_for_each
from ..options import Json, command_group
from ..output.format import format_time, print_json, print_table
from ..output.stdio import print_line, print_message, sanitize

app = command_group("Manage webhooks, which get events as signed HTTP requests.")

WebhookName = Annotated[str, typer.Argument(metavar="WEBHOOK", help="The webhook's name.")]
Types = Annotated[
    list[str] | None,
    typer.Option("--type", metavar="TYPE", help="Only this type, such as snapshot.failed. Repeatable."),
]


def show_events(
    sandbox: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this sandbox.")] = None,
    types: Types = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Show all events after this one.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, max=10**9, help="Show the last N events.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new events.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Show what happened to sandboxes, oldest first."""
    client, types = Client(), types or []
    if after is None:
        newest = list(islice(client.events(sandbox=sandbox, types=types, newest_first=True), limit + 1))
        after = newest[limit].id if newest[limit:] else None
    for event in (client.follow_events if follow else client.events)(
        sandbox=sandbox, types=types, after=after
    ):
        print_line(event.model_dump_json() if as_json else _event_line(event))


@app.command("set")
def set_webhook(
    name: WebhookName,
    url: Annotated[str, typer.Argument(metavar="URL", help="Where events are sent.")],
    types: Types = None,
    as_json: Json = False,
) -> None:
    """Create or change a webhook. A new webhook's secret is printed, and never shown again."""
    info = Client().put_webhook(name, url, types=types or [])
    if as_json:
        print_json(info)
    elif info.secret:
        print_message(f"Created the webhook {name}. Its receiver checks signatures with this secret:")
        print_line(info.secret)
    else:
        print_message(f"Updated the webhook {name}. Its secret is the same.")


@app.command("list")
def list_webhooks(as_json: Json = False) -> None:
    """List webhooks, with how many events wait for each, and why."""
    hooks = Client().webhooks()
    if as_json:
        return print_json(hooks)
    rows = [
        (hook.name, hook.url, " ".join(hook.types) or "all", hook.pending, hook.last_error) for hook in hooks
    ]
    return print_table(("NAME", "URL", "TYPES", "PENDING", "ERROR"), rows)


@app.command("rm")
def remove_webhooks(
    names: Annotated[list[str], typer.Argument(metavar="WEBHOOK", help="The webhooks.")],
) -> None:
    """Delete webhooks. The events that wait for them are not delivered."""
    client = Client()

    def remove_one(name: str) -> None:
        client.delete_webhook(name)
        print_line(f"Deleted the webhook {name}.")

    run_for_each(names, remove_one)


def _event_line(event: models.Event) -> str:
    values = {
        key: round(value, 3) if isinstance(value, float) else value for key, value in event.data.items()
    }
    details = " ".join(
        f"{key}={value}" for key, value in values.items() if value is not None and value is not False
    )
    return sanitize(f"{format_time(event.at)}  {event.type:16}  {event.sandbox}  {details}".rstrip())
