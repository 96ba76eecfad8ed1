"""`file ...`: a live sandbox's files."""

import re
from typing import Annotated, NamedTuple

import typer

from ..client import Client, Sandbox
from .options import Json, User, group
from .rendering import attributes, entry_name, show_json, show_table

app = group("List, describe, make, move and delete a sandbox's files.")

Place = Annotated[str, typer.Argument(metavar="NAME:PATH")]


class Remote(NamedTuple):
    name: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "Remote | None":
        """As for scp, a slash before the first colon makes a path local."""
        name, colon, path = text.partition(":")
        return cls(name, path or ".") if colon and "/" not in name else None

    def attach(self) -> Sandbox:
        return Client().sandbox(self.name, create=False)


@app.command("ls")
def list_files(place: Place, user: User = None, as_json: Json = False) -> None:
    """List a directory."""
    box, path = _open(place)
    is_folder = (entry := box.stat(path, follow=True, user=user)).type == "directory"
    found = list(box.list_files(path, user=user)) if is_folder else [entry]
    if as_json:
        return show_json(found)
    rows = [(*attributes(entry), entry.modified_at, entry_name(entry)) for entry in found]
    return show_table(("MODE", "OWNER", "SIZE", "MODIFIED", "NAME"), rows)


@app.command("stat")
def stat_file(place: Place, user: User = None, as_json: Json = False) -> None:
    """Describe one path."""
    box, path = _open(place)
    entry = box.stat(path, user=user)
    return show_json(entry) if as_json else show_table(("", ""), entry)


@app.command("mkdir")
def make_directory(
    place: Place, mode: Annotated[str | None, typer.Option(metavar="OCTAL")] = None, user: User = None
) -> None:
    """Make a directory, with its parents."""
    box, path = _open(place)
    box.mkdir(path, mode=octal(mode), user=user)


@app.command("mv")
def move(
    place: Place,
    to: Annotated[str, typer.Argument(metavar="PATH", help="Its whole new path, in the same sandbox.")],
    replace: Annotated[bool, typer.Option("--replace", help="Even if something is there.")] = False,
    user: User = None,
) -> None:
    """Move or rename a file or a directory."""
    box, path = _open(place)
    if (remote := Remote.parse(to)) and remote.name != box.name:
        raise typer.BadParameter("a move stays in one sandbox. Start a path that has a colon with ./")
    box.move(path, remote.path if remote else to, replace=replace, user=user)


@app.command("rm")
def remove(
    place: Place,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Delete a directory with all that is in it.")
    ] = False,
    user: User = None,
) -> None:
    """Delete a file or a directory."""
    box, path = _open(place)
    box.delete_file(path, recursive=recursive, user=user)


def octal(mode: str | None) -> int | None:
    if mode is not None and not re.fullmatch("[0-7]{1,4}", mode):
        raise typer.BadParameter(f"{mode!r} is not an octal mode, such as 755.", param_hint="--mode")
    return int(mode, 8) if mode else None


def _open(place: str) -> tuple[Sandbox, str]:
    if not (remote := Remote.parse(place)):
        raise typer.BadParameter(f"{place!r} is not NAME:PATH.")
    return remote.attach(), remote.path
