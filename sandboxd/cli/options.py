"""Arguments and options that several commands share, and their parsers."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer
from typer.core import TyperGroup

from .. import units
from .completion import sandbox_names

T = TypeVar("T")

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
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Go back this far, such as 12h, or to `yesterday` or a local time."),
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


def parse_with(parse: Callable[[str], T], text: str | None, flag: str) -> T | None:
    """Parse an option with a function from `units`, if it was given. `flag` is named in the usage error."""
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def parse_seconds(text: str, flag: str) -> float | None:
    """Parse seconds or a duration such as 30m. `never` and `none` give None."""
    return None if units.means_no_limit(text) else parse_with(units.parse_duration, text, flag)
