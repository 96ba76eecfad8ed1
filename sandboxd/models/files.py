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
    target_type: Open[FileType] | None = None
    """For a symbolic link, the type of what it points to, if that exists."""
    owner: str | None = None
    """The name of `uid` in the sandbox, if it has one."""
    group: str | None = None
    metadata: dict[str, str] = {}
    """The file's extended attributes whose names begin with `user.sandboxd.`, without that prefix."""


class FileChange(Reply):
    """A change in a watched directory."""

    type: Open[Literal["create", "write", "remove", "rename", "chmod"]]
    """A moved entry has `rename` for its old path, and `create` for its new path."""
    name: str
    """The entry's path, relative to the watched directory."""
    path: str


class WatchStarted(Reply):
    """The first event of a watch. Every later change is reported."""

    type: Literal["start"] = "start"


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
