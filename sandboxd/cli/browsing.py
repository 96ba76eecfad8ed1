"""`snapshot ls`, `cat`, `diff` and `export`: what is inside a snapshot. None starts a container."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Annotated

import typer

from ..client import Client
from ..models import Change
from .options import InnerPath, Json
from .references import Reference, open_snapshot, resolve
from .rendering import attributes, entry_name, show_json, show_table
from .streams import STDOUT, harmless, say, show, show_content
from .targets import deliver


def list_entries(reference: Reference, path: InnerPath = "/", as_json: Json = False) -> None:
    """List a directory in a snapshot."""
    entries = list(open_snapshot(reference).tree(path))
    if as_json:
        return show_json(entries)
    rows = [(*attributes(entry), entry.modified_at, entry_name(entry)) for entry in entries]
    return show_table(("MODE", "OWNER", "SIZE", "MODIFIED", "NAME"), rows)


def cat(reference: Reference, path: InnerPath) -> None:
    """Print a file in a snapshot."""
    with closing(open_snapshot(reference).stream_file(path)) as parts:
        show_content(parts)


def diff(
    reference: Reference,
    against: Annotated[
        str | None, typer.Option(metavar="SNAPSHOT", help="The older side; its parent by default.")
    ] = None,
    path: Annotated[str, typer.Option("--path", metavar="PATH", help="Only this file or directory.")] = "/",
    patch: Annotated[bool, typer.Option("--patch", help="Print a unified diff of text files.")] = False,
    internal: Annotated[
        bool, typer.Option("--internal", help="Include sandboxd's own shells and command journal.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what changed in a snapshot."""
    client = Client()
    new = client.snapshot(resolve(client, reference))
    old = None if against is None else resolve(client, against)
    changes = new.diff(old, path=path, patch=patch, internal=internal)
    if as_json:
        show_json(list(changes))
    elif patch:
        show_content(_patches(changes))
    else:
        for change in changes:
            slash = "/" * (change.type == "directory" and change.path != "/")
            show(f"{change.change:10}{harmless(change.path)}{slash}")


def export(
    reference: Reference,
    path: InnerPath = "/",
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where the tar goes; - is stdout.")
    ] = "-",
) -> None:
    """Write a tar of a path, or of the root for docker import."""
    if output == "-" and os.isatty(STDOUT):
        raise typer.BadParameter("a tar is not for a terminal. Give -o FILE, or a pipe.")
    with closing(open_snapshot(reference).export(path)) as parts:
        deliver(parts, output)


def _patches(changes: Iterable[Change]) -> Iterator[bytes]:
    """What a patch cannot say goes to stderr, so that stdout still applies."""
    for change in changes:
        if change.patch:
            yield change.patch.encode()
        elif change.type != "directory":
            why = "is not a text file of at most 1 MiB" if change.patch is None else "no line differs"
            say(f"Not in the patch: {change.path} was {change.change}, but {why}.")
