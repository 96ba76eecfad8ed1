"""Models for the files of a running sandbox."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from .base import Open, Path, Reply, Request, User

OCTAL = r"^(0o?)?[0-7]{1,4}$"

FileType = Literal["file", "directory", "symlink", "fifo", "socket", "device"]


class WrittenFile(Reply):
    """A file that was just written."""

    path: str
    size: int
    mode: str
    """The permission bits, in octal."""


class FileInfo(Reply):
    """A file, directory or other entry in a sandbox."""

    name: str
    path: str
    type: Open[FileType]
    size: int
    mode: str
    """The permission bits, in octal."""
    uid: int
    gid: int
    modified_at: datetime
    target: str | None
    """For a symbolic link, the path that it points to."""


class MkdirRequest(Request):
    """Creates a directory, and any parents that are missing."""

    path: Path
    mode: Annotated[str, Field(pattern=OCTAL)] | None = None
    """The permission bits, in octal, such as 755."""
    user: User | None = None
    """The user to act as. By default the image's user."""


class MoveRequest(Request):
    """Moves or renames a file or directory."""

    path: Path
    to: Path
    """The full new path, including the name. Missing parent directories are created."""
    replace: bool = False
    """Whether to replace a file or an empty directory that is already at the new path."""
    user: User | None = None
    """The user to act as. By default the image's user."""
