"""`shell` and `terminal ...`."""

import os
from typing import Annotated

import typer

from ..client import Client
from ..errors import InvalidRequestError
from .attaching import attach
from .failures import OUR_FAILURE, reported
from .options import Env, Json, Name, User, group, pairs
from .rendering import show_json, show_table
from .streams import STDIN, STDOUT, say

app = group("List and close the terminals that `shell` opened.")

# What Debian describes without another package. Nearly all others understand xterm's codes.
KNOWN_TERMS = (
    "xterm",
    "xterm-256color",
    "screen",
    "screen-256color",
    "tmux",
    "tmux-256color",
    "linux",
    "dumb",
)


def shell(
    name: Name,
    terminal: Annotated[
        str | None, typer.Option("--terminal", "-t", metavar="ID", help="Attach to this one, or start it.")
    ] = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", metavar="TEXT", help="Run this instead of a shell.")
    ] = None,
    user: User = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Start in this directory.")] = None,
    env: Env = None,
) -> None:
    """Open a terminal in a sandbox, which is created if need be. Enter, ~ and . detaches."""
    with reported(OUR_FAILURE):
        if not (os.isatty(STDIN) and os.isatty(STDOUT)):
            raise InvalidRequestError(
                "no_terminal", "`shell` needs a terminal. For pipes, use `sandboxd exec`."
            )
        variables = {"TERM": term} if (term := os.environ.get("TERM")) in KNOWN_TERMS else {}
        variables |= pairs(env, "--env")
        box = Client().sandbox(name)
        if box.created:
            say(f"Created sandbox {name}.")
        cols, rows = os.get_terminal_size(STDOUT)
        opened = box.open_terminal(
            terminal, command=command, user=user, cwd=cwd, env=variables, cols=cols or 80, rows=rows or 24
        )
        code = attach(box, opened)
    if code is None:
        say(f"Detached. To go back: sandboxd shell {name} -t {opened.id}")
    raise typer.Exit(code or 0)


@app.command("list")
def list_terminals(name: Name, as_json: Json = False) -> None:
    """List a sandbox's terminals."""
    found = Client().sandbox(name, create=False).terminals()
    if as_json:
        return show_json(found)
    rows = [(each.id, each.started_at, each.state, each.attached, each.command) for each in found]
    return show_table(("ID", "STARTED", "STATE", "ATTACHED", "COMMAND"), rows)


@app.command("close")
def close_terminal(name: Name, terminal: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """End a terminal, with all that runs on it."""
    Client().sandbox(name, create=False).close_terminal(terminal)
