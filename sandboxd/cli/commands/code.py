"""`code` and `context ...`: run Python in a kernel that keeps its variables."""

from __future__ import annotations

import base64
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from ... import models
from ...client import Client
from ...client.resources.code import CodeOptions
from ..errors import SANDBOXD_FAILED, exit_on_error
from ..options import Cwd, Env, Json, Name, User, command_group, parse_pairs, parse_seconds
from ..output.format import print_json, print_table
from ..output.stdio import STDERR, STDOUT, print_message, read_stdin, sanitize, write

app = command_group("Manage contexts, which each have a kernel and its variables.")

ContextName = Annotated[str, typer.Argument(metavar="CONTEXT", help="The context's name.")]
IMAGE_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg"}


def run_code(
    name: Name,
    code: Annotated[str, typer.Argument(metavar="CODE", help="Python code, or - to read it from stdin.")],
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Use this context's variables.")] = None,
    env: Env = None,
    timeout: Annotated[
        str, typer.Option(metavar="SECONDS|never", help="Interrupt the code after this long.")
    ] = "300",
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Save charts and images here.")] = None,
    as_json: Json = False,
) -> None:
    """Run Python code, and exit with 1 if it raises. Variables are kept for the next call."""
    options = CodeOptions(
        context=context, env=parse_pairs(env, "--env"), timeout=parse_seconds(timeout, "--timeout")
    )
    try:
        code = b"".join(read_stdin()).decode("utf-8-sig") if code == "-" else code
    except UnicodeDecodeError:
        raise typer.BadParameter("stdin is not UTF-8 text.") from None
    with exit_on_error(SANDBOXD_FAILED):
        box = Client().sandbox(name, create=False)
        if as_json:
            print_json(result := box.run_code(code, **options))
            raise typer.Exit(int(bool(result.error)))
        for event in box.stream_code(code, **options):
            if isinstance(event, models.CodeOutput):
                _print(STDOUT if event.type == "stdout" else STDERR, event.data)
            elif isinstance(event, models.CodeDisplay):
                _show(event, images)
            elif isinstance(event, models.CodeEnd):
                _finish(event)


@app.command("list")
def list_contexts(name: Name, as_json: Json = False) -> None:
    """List a sandbox's contexts."""
    contexts = Client().sandbox(name, create=False).contexts()
    rows = [(each.id, each.state, each.user, each.cwd) for each in contexts]
    return print_json(contexts) if as_json else print_table(("NAME", "STATE", "USER", "DIRECTORY"), rows)


@app.command("open")
def open_context(name: Name, context: ContextName, cwd: Cwd = None, user: User = None) -> None:
    """Create a context with its own directory or user, unless it exists."""
    Client().sandbox(name, create=False).open_context(context, cwd=cwd, user=user)


@app.command("restart")
def restart_context(name: Name, context: ContextName = "default") -> None:
    """Give a context a new kernel, without the old one's variables."""
    Client().sandbox(name, create=False).restart_context(context)


@app.command("rm")
def delete_context(name: Name, context: ContextName) -> None:
    """Delete a context, and kill its kernel."""
    Client().sandbox(name, create=False).delete_context(context)


def _print(fd: int, text: str) -> None:
    write(fd, sanitize(text, allowed="\n\r\t").encode())


def _show(result: models.CodeDisplay, folder: Path | None) -> None:
    """Print a result's text, and save its image under the first free name."""
    if "text/plain" in result.data:
        _print(STDOUT, f"{result.data['text/plain']}\n")
    if not (mime := next((mime for mime in IMAGE_SUFFIXES if mime in result.data), None)):
        return None
    if not folder:
        return print_message("That is an image. --images DIR saves it.")
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{number}.{IMAGE_SUFFIXES[mime]}" for number in count(1))
    path = next(path for path in paths if not path.exists())
    try:
        path.write_bytes(base64.b64decode(str(result.data[mime])))
    except ValueError:
        return print_message("The image is not valid base64, so it was not saved.")
    return print_message(f"Saved {path}.")


def _finish(end: models.CodeEnd) -> None:
    if end.error:
        _print(STDERR, (end.error.traceback or f"{end.error.name}: {end.error.value}") + "\n")
    for notice in ["The code was interrupted at its timeout."] * end.timed_out + end.notices:
        print_message(notice)
    raise typer.Exit(int(bool(end.error)))
