"""`token ...` and `audit`: manage limited tokens, and list who changed what."""

from __future__ import annotations

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any

import typer

from ... import models, units
from ...client import Client
from ..errors import run_for_each
from ..options import Json, Since, command_group, parse_seconds, parse_with
from ..output.format import format_time, print_json, print_table
from ..output.stdio import print_line, print_message

app = command_group("Manage tokens limited to some sandboxes, or to reading.")

TokenName = Annotated[str, typer.Argument(metavar="TOKEN", help="The token's name.")]
Templates = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Let it use this template, or a pattern. Repeatable.")
]
MaxSandboxes = Annotated[str | None, typer.Option(metavar="N|none", help="Cap the number of its sandboxes.")]
MaxRunning = Annotated[str | None, typer.Option(metavar="N|none", help="Cap how many of them run at once.")]


@app.command("create")
def create_token(
    name: TokenName,
    sandbox: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Limit it to this name, or a pattern such as 'ci-*'. Repeatable."),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Forbid changes and wakes.")] = False,
    expires_in: Annotated[str, typer.Option(metavar="SECONDS|never", help="Set its lifetime.")] = "never",
    template: Templates = None,
    max_sandboxes: MaxSandboxes = None,
    max_running: MaxRunning = None,
    as_json: Json = False,
) -> None:
    """Create a token, and print its value. The value is never shown again."""
    lifetime = parse_seconds(expires_in, "--expires-in")
    new = Client().create_token(
        name,
        sandboxes=sandbox or ["*"],
        read_only=read_only,
        expires_in=lifetime,
        **_allowance(template, max_sandboxes, max_running),
    )
    if as_json:
        return print_json(new)
    print_message(f"{_summary(new)} Keep it now, since only its hash is stored.")
    return print_line(new.token)


@app.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List tokens, newest first."""
    tokens = list(Client().tokens())
    if as_json:
        return print_json(tokens)
    header = "NAME", "SANDBOXES", "READ ONLY", "CREATED", "EXPIRES", "TEMPLATES", "MAX", "MAX RUNNING"
    return print_table(header, map(_token_row, tokens))


@app.command("show")
def show_token(
    name: Annotated[str | None, typer.Argument(metavar="[TOKEN]", help="Default: your own token.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a token grants."""
    grant = Client().whoami() if name is None else Client().token(name)
    return print_json(grant) if as_json else print_line(_summary(grant))


@app.command("update")
def update_token(
    name: TokenName,
    template: Templates = None,
    unset_template: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Take a template away.")
    ] = None,
    max_sandboxes: MaxSandboxes = None,
    max_running: MaxRunning = None,
    as_json: Json = False,
) -> None:
    """Change the templates that a token may use, or its caps."""
    client, changes = Client(), _allowance(None, max_sandboxes, max_running)
    if template or unset_template:
        granted = client.token(name).templates
        if unknown := set(unset_template or ()) - set(granted):
            raise typer.BadParameter(
                f"{min(unknown)!r} is not one of its templates.", param_hint="--unset-template"
            )
        changes["templates"] = [
            t for t in dict.fromkeys(granted + (template or [])) if t not in (unset_template or ())
        ]
    if not changes:
        raise typer.BadParameter("name at least one thing to change.")
    info = client.update_token(name, **changes)
    return print_json(info) if as_json else print_line(_summary(info))


@app.command("expire")
def expire_token(
    name: TokenName,
    after: Annotated[str, typer.Option("--in", metavar="SECONDS|never", help="Set the time left.")] = "0",
    as_json: Json = False,
) -> None:
    """Expire a token, now or later. It stays listed, and its expiry can be extended."""
    info = Client().expire_token(name, expires_in=parse_seconds(after, "--in"))
    return print_json(info) if as_json else print_line(_summary(info))


@app.command("revoke")
def revoke_tokens(names: Annotated[list[str], typer.Argument(metavar="TOKEN", help="The tokens.")]) -> None:
    """Revoke tokens permanently. Their open streams and sign-ins end too."""
    run_for_each(names, Client().revoke_token)


def audit(
    sandbox: Annotated[str | None, typer.Option(metavar="NAME", help="Filter by sandbox.")] = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="Filter by token, or `operator`.")] = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Filter by action, such as delete_sandbox.")
    ] = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="Show this many.")] = 100,
    as_json: Json = False,
) -> None:
    """List who changed what, newest first."""
    start = parse_with(units.parse_past_time, since, "--since")
    all_entries = Client().audit(sandbox=sandbox, token=token, action=action, since=start)
    entries = list(islice(all_entries, limit))
    if as_json:
        print_json(entries)
    else:
        rows = [(e.at, e.token, e.action, e.sandbox, e.status, e.details) for e in entries]
        print_table(("TIME", "TOKEN", "ACTION", "SANDBOX", "STATUS", "DETAILS"), rows)
    if any(all_entries):
        print_message("There are older entries. Raise --limit to see them.")


def _token_row(token: models.TokenInfo) -> tuple[object, ...]:
    basics = token.name, " ".join(token.sandboxes), token.read_only, token.created_at, _expiry(token)
    return *basics, " ".join(token.templates) or None, token.max_sandboxes, token.max_running


def _allowance(
    templates: list[str] | None, max_sandboxes: str | None, max_running: str | None
) -> dict[str, Any]:
    caps = {"max_sandboxes": max_sandboxes, "max_running": max_running}
    given = {key: None if units.means_no_limit(cap) else cap for key, cap in caps.items() if cap is not None}
    return {**given, **({"templates": templates} if templates else {})}


def _summary(grant: models.Grant) -> str:
    if grant.operator:
        return "This is the daemon's own token, which may do everything."
    names = "every sandbox" if "*" in grant.sandboxes else ", ".join(grant.sandboxes)
    parts = [f"{grant.name} {'reads' if grant.read_only else 'uses'} {names}.", f"Expires: {_expiry(grant)}."]
    parts += [f"Templates: {', '.join(grant.templates)}."] if grant.templates else []
    caps = {"Sandboxes": grant.max_sandboxes, "Running": grant.max_running}
    return " ".join(parts + [f"{what}: at most {cap}." for what, cap in caps.items() if cap is not None])


def _expiry(grant: models.Grant) -> str:
    if not grant.expires_at:
        return "never"
    return format_time(grant.expires_at) + (" (expired)" if grant.expires_at <= datetime.now(UTC) else "")
