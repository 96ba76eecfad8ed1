"""`exec`."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from ..client import Client
from ..client.calls.commands import ExecOptions
from .commands import report
from .failures import OUR_FAILURE, reported
from .following import follow
from .options import Env, Name, User, pairs, seconds
from .rendering import show_json
from .streams import has_stdin, say, show


class ExecCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Our options end where the command starts, so that `exec NAME grep -n x` keeps its -n."""
        options = [param for param in self.params if isinstance(param, TyperOption) and not param.is_flag]
        with_value = {flag for option in options for flag in option.opts}
        words, named = iter(enumerate(args)), False
        for index, word in words:
            if word == "--":
                break
            if word in with_value:
                next(words, None)
            elif not word.startswith("-"):
                if named:
                    args = [*args[:index], "--", *args[index:]]
                    break
                named = True
        return super().parse_args(ctx, args)


def execute(
    name: Name,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="CMD", help="After --: a program and its arguments, or one word of bash text."
        ),
    ],
    user: User = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Run in this directory.")] = None,
    env: Env = None,
    shell: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Share directory and variables with calls that give this name."),
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS|never", help="Then kill it. 300 by default; never in the background."),
    ] = None,
    command_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id never runs twice.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", help="Start it, and print its id.")] = False,
    stdin: Annotated[
        bool | None,
        typer.Option(
            help="Whether it gets input: ours, or in the background that of `command write`. "
            "By default, only in the foreground."
        ),
    ] = None,
    max_output: Annotated[
        int | None,
        typer.Option(metavar="BYTES", help="How much of each stream is kept for --json and `command show`."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, not the output.")
    ] = False,
) -> None:
    """Run a command, and exit with its code. Creates the sandbox if need be."""
    options = ExecOptions(user=user, cwd=cwd, env=pairs(env, "--env"), shell=shell, id=command_id)
    options["encoding"] = "utf-8" if as_json else "base64"
    options["keep_stdin_open"] = (not background and has_stdin()) if stdin is None else stdin
    if timeout is not None:
        options["timeout"] = seconds(timeout, "--timeout")
    if max_output is not None:
        options["max_output"] = max_output
    command = words[0] if len(words) == 1 and not re.fullmatch(r"[\w@%+:,./-]+", words[0]) else words

    with reported(OUR_FAILURE):
        box = Client().sandbox(name)
        if box.created:
            say(f"Created sandbox {name}.")
        if background:
            started = box.spawn(command, **options)
            report(started)
            return show_json(started) if as_json else show(started.id)
        result = follow(box, command, options, echo=not as_json)
        report(result)
        if as_json:
            show_json(result.model_dump(exclude={"type"}))
    raise typer.Exit(result.exit_code)
