"""`defaults ...`: shows and changes the default settings of new sandboxes."""

from typing import Annotated, Any

import typer

from ...client import Client
from ..options import Json, command_group
from ..output.format import print_json, print_table
from ..output.stdio import print_line
from .settings import takes_settings

app = command_group("Manage the default settings of new sandboxes.")


@app.command("show")
def show_defaults(as_json: Json = False) -> None:
    """Show the defaults that the operator has set."""
    _print(Client().defaults(), as_json)


@app.command("set")
@takes_settings
def set_defaults(as_json: Json = False, **settings: Any) -> None:
    """Set defaults for new sandboxes. Other settings, variables and labels stay as they are."""
    if not settings:
        raise typer.BadParameter("name at least one setting.")
    current = (client := Client()).defaults()
    for key in {"env", "labels"} & settings.keys() & current.keys():
        settings[key] = current[key] | settings[key]
    _print(client.set_defaults(**current | settings), as_json)


@app.command("unset")
def unset_defaults(
    names: Annotated[list[str], typer.Argument(metavar="SETTING", help="As `defaults show` names them.")],
    as_json: Json = False,
) -> None:
    """Return settings to their built-in defaults."""
    client, keys = Client(), {name.replace("-", "_") for name in names}
    if unknown := keys - (current := client.defaults()).keys():
        raise typer.BadParameter(
            f"{min(unknown)!r} has no default. These have one: {', '.join(current) or 'none'}."
        )
    _print(client.set_defaults(**{key: value for key, value in current.items() if key not in keys}), as_json)


def _print(defaults: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(defaults)
    elif defaults:
        print_table(("", ""), defaults.items())
    else:
        print_line("New sandboxes get the built-in defaults.")
