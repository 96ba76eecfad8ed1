"""Arguments and options that several commands share, and their parsers."""

from typing import Annotated

import typer
from typer.core import TyperGroup

from .completion import sandbox_names

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

Name = Annotated[str, typer.Argument(metavar="NAME", help="The sandbox.", autocompletion=sandbox_names)]
Names = Annotated[
    list[str], typer.Argument(metavar="NAME", help="The sandboxes.", autocompletion=sandbox_names)
]
SandboxPath = Annotated[
    str, typer.Argument(metavar="PATH", help="A path, absolute or from the sandbox's working directory.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
User = Annotated[
    str | None, typer.Option("--user", "-u", metavar="USER", help="Act as this user, not the default.")
]
Cwd = Annotated[str | None, typer.Option(metavar="DIR", help="Run in this directory.")]
Env = Annotated[
    list[str] | None, typer.Option("--env", "-e", metavar="KEY=VALUE", help="Set a variable. Repeatable.")
]
DataDir = Annotated[str | None, typer.Option(metavar="DIR", help="The data folder. [SANDBOXD_DATA_DIR]")]
DatabaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="The database. [SANDBOXD_DATABASE_URL]")]
StoreUrl = Annotated[str | None, typer.Option(metavar="URL", help="The store. [SANDBOXD_STORE_URL]")]


def command_group(help: str, *, completion: bool = False, cls: type[TyperGroup] = TyperGroup) -> typer.Typer:
    """Create a Typer app with our defaults: plain help text, plain tracebacks, and `-h`."""
    return typer.Typer(
        cls=cls,
        help=help,
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def parse_pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    """Parse the values of a repeatable KEY=VALUE option. `flag` is named in the usage error."""
    for item in items or []:
        if "=" not in item:
            raise typer.BadParameter(f"{item!r} is not KEY=VALUE.", param_hint=flag)
    return dict(item.split("=", 1) for item in items or [])


def parse_seconds(text: str, flag: str) -> float | None:
    """Parse seconds, a duration such as 30m, or `never` as None. `flag` is named in the usage error."""
    unit = UNITS.get(text[-1:].lower())
    try:
        return None if text == "never" else float(text[:-1] if unit else text) * (unit or 1)
    except ValueError:
        problem = f"{text!r} is neither seconds nor `never`, nor a duration such as 30m, 12h or 7d."
        raise typer.BadParameter(problem, param_hint=flag) from None
