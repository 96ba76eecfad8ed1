"""`command ...`: commands that were started earlier, by their id."""

from typing import Annotated

import typer

from ...client import Client
from ...models import ExitEvent, OutputEvent
from ..errors import OUR_FAILURE, reported
from ..options import Json, Name, group
from ..output.format import echo, report, show_json, show_table
from ..output.stdio import STDERR, STDOUT, read_stdin, say, write

app = group("List commands; and by its id, read, follow, wait for, signal or write to one.")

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


@app.command("list")
def list_commands(
    name: Name,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Also those of the foreground.")] = False,
    as_json: Json = False,
) -> None:
    """List the background commands of the last day, newest first."""
    found = list(Client().sandbox(name, create=False).commands(background=None if everything else True))
    if as_json:
        return show_json(found)
    rows = [(each.id, each.started_at, each.state, each.exit_code, each.command[:60]) for each in found]
    return show_table(("ID", "STARTED", "STATE", "EXIT", "COMMAND"), rows)


@app.command("follow")
def follow_command(
    name: Name,
    command_id: Id,
    stdout_offset: Annotated[int, typer.Option(metavar="BYTE", help="Where to start in stdout.")] = 0,
    stderr_offset: Annotated[int, typer.Option(metavar="BYTE", help="Where to start in stderr.")] = 0,
) -> None:
    """Print a command's output as it comes, and exit with its code. Ctrl-C leaves it running."""
    with reported(OUR_FAILURE):
        box = Client().sandbox(name, create=False)
        for event in box.output(
            command_id, stdout_offset=stdout_offset, stderr_offset=stderr_offset, encoding="base64"
        ):
            if isinstance(event, OutputEvent):
                echo(event)
            elif isinstance(event, ExitEvent):
                report(event)
                raise typer.Exit(event.exit_code)


@app.command("wait")
def wait_for_command(
    name: Name,
    command_id: Id,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Then exit with 124.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for a command to end, and exit with its code."""
    with reported(OUR_FAILURE):
        info = Client().sandbox(name, create=False).wait(command_id, timeout=timeout)
        report(info)
        if as_json:
            show_json(info)
    if info.state != "finished":
        say(f"The command {'is still running' if info.state == 'running' else 'was interrupted'}.")
        raise typer.Exit(124 if info.state == "running" else OUR_FAILURE)
    raise typer.Exit(info.exit_code or 0)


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
