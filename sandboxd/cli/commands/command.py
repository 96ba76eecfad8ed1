"""`command ...`: works on commands that were started earlier, by their ids."""

from __future__ import annotations

from typing import Annotated

import typer

from ... import models
from ...client import Client
from ..errors import SANDBOXD_FAILED, exit_on_error
from ..options import Json, Name, command_group
from ..output.format import print_json, print_notices, print_table, write_event
from ..output.stdio import STDERR, STDOUT, print_message, read_stdin, write

app = command_group("List, inspect and control commands that were started earlier.")

STILL_RUNNING = 124  # the exit code of timeout(1)

Id = Annotated[str, typer.Argument(metavar="ID", help="The command's id, as `exec --background` prints it.")]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", help="Exit with 124 after this long.")]


@app.command("show")
def show_command(name: Name, command_id: Id, as_json: Json = False) -> None:
    """Print a command's output so far, and its state."""
    box = Client().sandbox(name, create=False)
    if as_json:
        return print_json(box.command(command_id))
    info = box.command(command_id, encoding="base64")
    write(STDOUT, info.stdout_bytes)
    write(STDERR, info.stderr_bytes)
    if info.truncated:
        print_message("The middle of the output was not kept.")
    print_notices(dict(info))
    if info.state == "finished":
        return print_message(f"The command finished with exit code {info.exit_code}.")
    return print_message(f"The command {'is running' if info.state == 'running' else 'was interrupted'}.")


@app.command("list")
def list_commands(
    name: Name,
    show_all: Annotated[bool, typer.Option("--all", "-a", help="Include foreground commands.")] = False,
    as_json: Json = False,
) -> None:
    """List the background commands of the last day, newest first."""
    commands = list(Client().sandbox(name, create=False).commands(background=None if show_all else True))
    if as_json:
        return print_json(commands)
    rows = [(info.id, info.started_at, info.state, info.exit_code, info.command[:60]) for info in commands]
    return print_table(("ID", "STARTED", "STATE", "EXIT", "COMMAND"), rows)


@app.command("follow")
def follow_command(
    name: Name,
    command_id: Id,
    stdout_offset: Annotated[int, typer.Option(metavar="BYTE", help="Start stdout at this byte.")] = 0,
    stderr_offset: Annotated[int, typer.Option(metavar="BYTE", help="Start stderr at this byte.")] = 0,
) -> None:
    """Stream a command's output, and exit with its code. Ctrl-C leaves the command running."""
    with exit_on_error(SANDBOXD_FAILED):
        box = Client().sandbox(name, create=False)
        for event in box.output(
            command_id, stdout_offset=stdout_offset, stderr_offset=stderr_offset, encoding="base64"
        ):
            if isinstance(event, models.OutputEvent):
                write_event(dict(event))
            elif isinstance(event, models.ExitEvent):
                print_notices(dict(event))
                raise typer.Exit(event.exit_code)


@app.command("wait")
def wait_for_command(name: Name, command_id: Id, timeout: Timeout = None, as_json: Json = False) -> None:
    """Wait for a command to end, and exit with its code."""
    with exit_on_error(SANDBOXD_FAILED):
        info = Client().sandbox(name, create=False).wait(command_id, timeout=timeout)
        print_notices(dict(info))
        if as_json:
            print_json(info)
    if info.state != "finished":
        print_message(f"The command {'is still running' if info.state == 'running' else 'was interrupted'}.")
        raise typer.Exit(STILL_RUNNING if info.state == "running" else SANDBOXD_FAILED)
    raise typer.Exit(info.exit_code or 0)


@app.command("signal")
def signal_command(
    name: Name,
    command_id: Id,
    signal: Annotated[str, typer.Argument(metavar="SIGNAL", help="A name, such as INT or SIGKILL.")] = "TERM",
) -> None:
    """Send a signal to a command and its child processes."""
    Client().sandbox(name, create=False).signal(command_id, "SIG" + signal.upper().removeprefix("SIG"))


@app.command("write")
def write_to_command(
    name: Name,
    command_id: Id,
    close: Annotated[bool, typer.Option("--close", help="Close its stdin afterwards.")] = False,
) -> None:
    """Send stdin to a command started with --background --stdin."""
    Client().sandbox(name, create=False).write_stdin(command_id, read_stdin(), close=close)
