"""`file ...` and `cp`: work on the files of a live sandbox."""

import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Annotated, NamedTuple

import typer

from ...client import Client, Sandbox
from ...client.folders import track_progress
from ...errors import InvalidRequestError, NotFoundError
from ..options import Json, User, command_group
from ..output.format import print_files, print_json, print_table
from ..output.progress import show_transfer_progress
from ..output.stdio import BLOCK, STDOUT, print_line, print_message, read_stdin, sanitize, write_download

app = command_group("List, inspect, create, move, delete and watch a sandbox's files.")

RemoteArgument = Annotated[str, typer.Argument(metavar="NAME:PATH", help="A sandbox, and a path in it.")]
CopyArgument = Annotated[str, typer.Argument(help="A local path, NAME:PATH, or - for stdin or stdout.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="Delete a directory and its content.")]
UploadMode = Annotated[
    str | None, typer.Option(metavar="OCTAL", help="Set an uploaded file's mode. Default: unchanged.")
]


class RemotePath(NamedTuple):
    """A NAME:PATH argument: a sandbox's name, and a path in that sandbox."""

    name: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "RemotePath | None":
        """Parse NAME:PATH, or return None for a local path.

        As with scp, a slash before the first colon makes a path local.
        """
        name, colon, path = text.partition(":")
        return cls(name, path or ".") if colon and "/" not in name else None

    def sandbox(self) -> Sandbox:
        return Client().sandbox(self.name, create=False)


@app.command("ls")
def list_files(place: RemoteArgument, user: User = None, as_json: Json = False) -> None:
    """List a directory."""
    box, path = _open(place)
    entry = box.stat(path, follow=True, user=user)
    entries = list(box.list_files(path, user=user)) if entry.type == "directory" else [entry]
    return print_json(entries) if as_json else print_files(entries)


@app.command("stat")
def stat_file(place: RemoteArgument, user: User = None, as_json: Json = False) -> None:
    """Show the type, mode, owner and size of a path."""
    box, path = _open(place)
    entry = box.stat(path, user=user)
    return print_json(entry) if as_json else print_table(("", ""), entry)


@app.command("watch")
def watch_files(
    place: RemoteArgument,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Also watch its subdirectories.")
    ] = False,
    user: User = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each change.")] = False,
) -> None:
    """Print each change in a directory, until interrupted."""
    box, path = _open(place)
    started = partial(print_message, f"Watching {path}.")
    for change in box.watch(path, recursive=recursive, user=user, on_start=started):
        print_line(json.dumps(change.model_dump()) if as_json else sanitize(f"{change.type} {change.name}"))


@app.command("mkdir")
def make_directory(
    place: RemoteArgument,
    mode: Annotated[str | None, typer.Option(metavar="OCTAL", help="Set its mode, such as 755.")] = None,
    user: User = None,
) -> None:
    """Create a directory, and any missing parents."""
    box, path = _open(place)
    box.mkdir(path, mode=_parse_mode(mode), user=user)


@app.command("mv")
def move(
    place: RemoteArgument,
    to: Annotated[str, typer.Argument(metavar="PATH", help="The full new path, in the same sandbox.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an existing target.")] = False,
    user: User = None,
) -> None:
    """Move or rename a file or a directory."""
    box, path = _open(place)
    if (remote := RemotePath.parse(to)) and remote.name != box.name:
        raise typer.BadParameter("a move stays in one sandbox. Start a path that has a colon with ./")
    box.move(path, remote.path if remote else to, replace=replace, user=user)


@app.command("rm")
def remove(place: RemoteArgument, recursive: Recursive = False, user: User = None) -> None:
    """Delete a file or a directory."""
    box, path = _open(place)
    box.delete_file(path, recursive=recursive, user=user)


def copy(source: CopyArgument, target: CopyArgument, user: User = None, mode: UploadMode = None) -> None:
    """Copy a file or a directory into or out of a sandbox. DIR/. copies only the directory's content."""
    match RemotePath.parse(source), RemotePath.parse(target):
        case None, RemotePath() as remote if not (mode and os.path.isdir(source)):
            _upload(source, remote, user, _parse_mode(mode))
        case RemotePath() as remote, None if not mode:
            _download(remote, target, user)
        case (None, RemotePath()) | (RemotePath(), None):
            raise typer.BadParameter("it applies only to uploads of one file.", param_hint="--mode")
        case _:
            detail = "exactly one side must be NAME:PATH. Start a local path that has a colon with ./"
            raise typer.BadParameter(detail)


def _parse_mode(mode: str | None) -> int | None:
    if mode is not None and not re.fullmatch("[0-7]{1,4}", mode):
        raise typer.BadParameter(f"{mode!r} is not an octal mode, such as 755.", param_hint="--mode")
    return int(mode, 8) if mode else None


def _open(place: str) -> tuple[Sandbox, str]:
    if not (remote := RemotePath.parse(place)):
        raise typer.BadParameter(f"{place!r} is not NAME:PATH.")
    return remote.sandbox(), remote.path


def _upload(source: str, target: RemotePath, user: str | None, mode: int | None) -> None:
    if source == "-":
        target.sandbox().write_file(target.path, read_stdin(), mode=mode, user=user)
        return
    status, box, path = os.stat(source), target.sandbox(), target.path
    if path.endswith("/") or _is_directory(box, path, user):
        path = posixpath.join(path, _base_name(source))
    with show_transfer_progress(source) as report:
        if stat.S_ISDIR(status.st_mode):
            box.upload_folder(source, path, user=user, on_progress=report)
            return
        regular = stat.S_ISREG(status.st_mode)
        mode = status.st_mode & 0o777 if mode is None and regular else mode
        with open(source, "rb", buffering=0) as file:
            parts: Iterator[bytes] = iter(lambda: file.read(BLOCK), b"")
            total = status.st_size if regular else None
            box.write_file(path, track_progress(parts, total, report), mode=mode, user=user)


def _download(source: RemotePath, target: str, user: str | None) -> None:
    box = source.sandbox()
    info = box.stat(source.path, follow=True, user=user)
    is_folder = info.type == "directory"
    if target == "-":
        if is_folder and os.isatty(STDOUT):
            raise typer.BadParameter("a directory comes as a tar, which is not for a terminal.")
        with closing((box.stream_archive if is_folder else box.stream_file)(source.path, user=user)) as parts:
            return write_download(parts, target)
    if target.endswith("/") or os.path.isdir(target):
        target = os.path.join(target, _base_name(source.path))
    with show_transfer_progress(source.path) as report:
        if is_folder:
            return box.download_folder(source.path, target, user=user, on_progress=report)
        with closing(box.stream_file(source.path, user=user)) as parts:
            return write_download(track_progress(parts, info.size, report), target)


def _is_directory(box: Sandbox, path: str, user: str | None) -> bool:
    try:
        return box.stat(path, follow=True, user=user).type == "directory"
    except (NotFoundError, InvalidRequestError):
        return False  # if the path is unusable, the write will report it


def _base_name(path: str) -> str:
    """Return the name that a copy gets inside a target directory.

    `path` must be what the user typed, never a name from the sandbox, which is untrusted.
    """
    name = posixpath.basename(path.rstrip("/"))
    return "." if name in ("", "..") else name
