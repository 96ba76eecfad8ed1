"""`cp`."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import typer

from ..client import Sandbox
from ..client.folders import counted
from ..errors import InvalidRequestError, NotFoundError
from .files import Remote, octal
from .options import User
from .progress import transfer
from .streams import BLOCK, STDOUT, read_stdin
from .targets import deliver

Place = Annotated[str, typer.Argument(help="A local path, NAME:PATH, or - for stdin or stdout.")]


def copy(
    source: Place,
    target: Place,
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
