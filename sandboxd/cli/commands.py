"""`command ...`: commands that were started earlier, by their id."""

from typing import Annotated

import typer

from ..client import Client
from ..models import CommandInfo, ExecResult
from .options import Json, Name, group
from .rendering import show_json
from .streams import STDERR, STDOUT, read_stdin, say, write

app = group("Read, signal or write to a command, by its id.")

Id = Annotated[str, typer.Argument(metavar="ID", help="From `exec --background`, or given to `exec --id`.")]


@app.command("show")
def show_command(name: Name, command_id: Id, as_json: Json = False) -> None:
    """Print a command's output so far, and its state."""
    box = Client().sandbox(name, create=False)
    if as_json:
        return show_json(box.command(command_id))
    info = box.command(command_id, encoding="base64")
    write(STDOUT, info.stdout_bytes)
    write(STDERR, info.stderr_bytes)
    if info.truncated:
        say("The middle of the output was not kept.")
    report(info)
    if info.state == "finished":
        return say(f"The command finished with exit code {info.exit_code}.")
    return say(f"The command {'is running' if info.state == 'running' else 'was interrupted'}.")


@app.command("signal")
def signal_command(
    name: Name,
    command_id: Id,
    signal: Annotated[str, typer.Argument(metavar="SIGNAL", help="A name, such as INT or SIGKILL.")] = "TERM",
) -> None:
    """Signal a command and all that it started."""
    Client().sandbox(name, create=False).signal(command_id, "SIG" + signal.upper().removeprefix("SIG"))


@app.command("write")
def write_to_command(
    name: Name,
    command_id: Id,
    close: Annotated[bool, typer.Option("--close", help="Then end its input.")] = False,
) -> None:
    """Pass stdin to a command started with --background --stdin."""
    Client().sandbox(name, create=False).write_stdin(command_id, read_stdin(), close=close)


def report(command: ExecResult | CommandInfo) -> None:
    """What neither the output nor the exit code tells."""
    for notice in command.notices:
        say(notice)
    if command.timed_out:
        say("The command timed out, and was killed. --timeout gives it longer.")
    if command.out_of_memory:
        say("The command ran out of memory. `sandboxd update --memory-mb` gives the sandbox more.")
