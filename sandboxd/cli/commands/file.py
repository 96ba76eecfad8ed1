"""`file ...`: a live sandbox's files."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, NamedTuple

import typer

from ...client import Client, Sandbox
from ...client.folders import counted
from ...errors import InvalidRequestError, NotFoundError
from ..options import Json, User, group
from ..output.format import attributes, entry_name, show_json, show_table
from ..output.progress import transfer
from ..output.stdio import BLOCK, STDOUT, deliver, read_stdin

app = group("List, describe, make, move and delete a sandbox's files.")

Place = Annotated[str, typer.Argument(metavar="NAME:PATH")]
CopyPath = Annotated[str, typer.Argument(help="A local path, NAME:PATH, or - for stdin or stdout.")]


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


def copy(
    source: CopyPath,
    target: CopyPath,
    user: User = None,
    mode: Annotated[
        str | None, typer.Option(metavar="OCTAL", help="The mode of an uploaded file; its own by default.")
    ] = None,
) -> None:
    """Copy a file or a directory into or out of a sandbox. DIR/. is what is in a directory."""
    match Remote.parse(source), Remote.parse(target):
        case None, Remote() as remote if not (mode and os.path.isdir(source)):
            _upload(source, remote, user, octal(mode))
        case Remote() as remote, None if not mode:
            _download(remote, target, user)
        case (None, Remote()) | (Remote(), None):
            raise typer.BadParameter("it applies only to uploads of one file.", param_hint="--mode")
        case _:
            raise typer.BadParameter(
                "exactly one side must be NAME:PATH. Start a local path that has a colon with ./"
            )


def octal(mode: str | None) -> int | None:
    if mode is not None and not re.fullmatch("[0-7]{1,4}", mode):
        raise typer.BadParameter(f"{mode!r} is not an octal mode, such as 755.", param_hint="--mode")
    return int(mode, 8) if mode else None


def _open(place: str) -> tuple[Sandbox, str]:
    if not (remote := Remote.parse(place)):
        raise typer.BadParameter(f"{place!r} is not NAME:PATH.")
    return remote.attach(), remote.path


def _upload(source: str, target: Remote, user: str | None, mode: int | None) -> None:
    if source == "-":
        target.attach().write_file(target.path, read_stdin(), mode=mode, user=user)
        return
    status, box, path = os.stat(source), target.attach(), target.path
    if path.endswith("/") or _is_directory(box, path, user):
        path = posixpath.join(path, _last_name(source))
    with transfer(source) as report:
        if stat.S_ISDIR(status.st_mode):
            box.upload_folder(source, path, user=user, on_progress=report)
            return
        regular = stat.S_ISREG(status.st_mode)
        mode = status.st_mode & 0o777 if mode is None and regular else mode
        with open(source, "rb", buffering=0) as file:
            parts: Iterator[bytes] = iter(lambda: file.read(BLOCK), b"")
            box.write_file(
                path, counted(parts, status.st_size if regular else None, report), mode=mode, user=user
            )


def _download(source: Remote, target: str, user: str | None) -> None:
    box = source.attach()
    found = box.stat(source.path, follow=True, user=user)
    is_folder = found.type == "directory"
    if target == "-":
        if is_folder and os.isatty(STDOUT):
            raise typer.BadParameter("a directory comes as a tar, which is not for a terminal.")
        with closing((box.stream_archive if is_folder else box.stream_file)(source.path, user=user)) as parts:
            return deliver(parts, target)
    if target.endswith("/") or os.path.isdir(target):
        target = os.path.join(target, _last_name(source.path))
    with transfer(source.path) as report:
        if is_folder:
            return box.download_folder(source.path, target, user=user, on_progress=report)
        with closing(box.stream_file(source.path, user=user)) as parts:
            return deliver(counted(parts, found.size, report), target)


def _is_directory(box: Sandbox, path: str, user: str | None) -> bool:
    try:
        return box.stat(path, follow=True, user=user).type == "directory"
    except (NotFoundError, InvalidRequestError):
        return False  # writing says what is wrong, if anything


def _last_name(path: str) -> str:
    """From what was typed, never from the sandbox."""
    name = posixpath.basename(path.rstrip("/"))
    return "." if name in ("", "..") else name
