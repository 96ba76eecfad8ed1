"""`cp` and `rm-file`."""

import os
import posixpath
import re
import stat
from contextlib import closing
from typing import Annotated, NamedTuple

import typer

from ..client import Client, Sandbox
from ..errors import InvalidRequestError, SandboxdError
from .options import User
from .streams import read_stdin
from .targets import deliver

Place = Annotated[str, typer.Argument(help="A local path, NAME:PATH, or - for stdin or stdout.")]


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


def copy(
    source: Place,
    target: Place,
    user: User = None,
    mode: Annotated[
        str | None, typer.Option(metavar="OCTAL", help="The mode of an upload; the local file's by default.")
    ] = None,
) -> None:
    """Copy a file into or out of a sandbox."""
    if mode is not None and not re.fullmatch("[0-7]{1,4}", mode):
        raise typer.BadParameter(f"{mode!r} is not an octal mode, such as 755.", param_hint="--mode")
    match Remote.parse(source), Remote.parse(target):
        case None, Remote() as remote:
            _upload(source, remote, user, int(mode, 8) if mode else None)
        case Remote() as remote, None:
            if mode:
                raise typer.BadParameter("it applies only to uploads.", param_hint="--mode")
            _download(remote, target, user)
        case _:
            raise typer.BadParameter(
                "exactly one side must be NAME:PATH. Start a local path that has a colon with ./"
            )


def remove(
    place: Annotated[str, typer.Argument(metavar="NAME:PATH")],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Delete a directory with all that is in it.")
    ] = False,
    user: User = None,
) -> None:
    """Delete a file or a directory in a sandbox."""
    if not (remote := Remote.parse(place)):
        raise typer.BadParameter(f"{place!r} is not NAME:PATH.")
    remote.attach().delete_file(remote.path, recursive=recursive, user=user)


def _upload(source: str, target: Remote, user: str | None, mode: int | None) -> None:
    if source == "-":
        target.attach().write_file(target.path, read_stdin(), mode=mode, user=user)
        return
    if os.path.isdir(source):
        raise InvalidRequestError("not_a_file", f"{source} is a directory, and cp copies single files.")
    with open(source, "rb") as file:
        box, path, status = target.attach(), target.path, os.fstat(file.fileno())
        if path.endswith("/") or _is_directory(box, path, user):
            path = posixpath.join(path, os.path.basename(source))
        if mode is None and stat.S_ISREG(status.st_mode):
            mode = status.st_mode & 0o777
        box.write_file(path, file, mode=mode, user=user)


def _is_directory(box: Sandbox, path: str, user: str | None) -> bool:
    """Only a directory has a `.` in it. Asking so needs no program in the image."""
    try:
        box.read_file(f"{path}/.", user=user)
    except SandboxdError as error:
        return error.code == "not_a_file"
    return False


def _download(source: Remote, target: str, user: str | None) -> None:
    if target != "-" and (target.endswith("/") or os.path.isdir(target)):
        target = os.path.join(target, posixpath.basename(source.path))
    with closing(source.attach().stream_file(source.path, user=user)) as parts:
        deliver(parts, target)
