"""A live sandbox's files."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from .base import Open, Path, Reply, Request, User

OCTAL = r"^(0o?)?[0-7]{1,4}$"

FileType = Literal["file", "directory", "symlink", "fifo", "socket", "device"]


class WrittenFile(Reply):
    path: str
    size: int
    mode: str
    """In octal."""


class FileInfo(Reply):
    name: str
    path: str
    type: Open[FileType]
    size: int
    mode: str
    """In octal."""
    uid: int
    gid: int
    modified_at: datetime
    target: str | None


class MkdirRequest(Request):
    path: Path
    mode: Annotated[str, Field(pattern=OCTAL)] | None = None
    user: User | None = None


class MoveRequest(Request):
    path: Path
    to: Path
    """Its whole new path. Parents are made."""
    replace: bool = False
    """Whether a file or an empty directory that is there already may be replaced."""
    user: User | None = None
