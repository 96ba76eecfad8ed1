"""Reading and writing a sandbox's files.

A call wakes the sandbox and resets its idle timer. A read with `wake=False` does neither, and so works only
while the sandbox is running or paused.
"""

import posixpath
import stat
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from ..errors import ConflictError, InvalidRequestError
from ..guest.protocol.layout import MAX_METADATA
from ..guest.protocol.wire import Json
from ..lifecycle import Context
from ..link import Link, parse
from ..models import FileInfo, FileType, MkdirRequest, MoveRequest, Page, Text, WrittenFile
from .caller import Caller
from .dispatch import call_and_read, call_guest, no_retry, peek, running_session, stream_with_retry, upload
from .paging import Cursor, from_cursor, to_cursor

TYPES: dict[int, FileType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
}


class _Written(BaseModel):
    path: Any  # a name may not be valid UTF-8, which pydantic's `str` refuses
    size: int
    mode: int = Field(ge=0, lt=1 << 16)


class _Status(_Written, allow_inf_nan=False):
    uid: int
    gid: int
    mtime: float
    target: Any
    target_mode: int | None = Field(None, ge=0, lt=1 << 16)
    owner: Any = None
    group: Any = None
    metadata: dict[Text, Text] = {}


class _DirectoryPage(BaseModel):
    items: list[_Status]
    last: Any


def read(
    caller: Caller, name: str, path: str, user: str | None, *, wake: bool = True
) -> AsyncGenerator[bytes, None]:
    ctx = caller.authorize_use(name)
    if not wake:
        return _peek_file(ctx, name, path, user)
    return stream_with_retry(ctx, name, partial(_download, op="read_file", path=path, user=user))


def read_archive(caller: Caller, name: str, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
    work = partial(_download, op="read_archive", path=path, user=user)
    return stream_with_retry(caller.authorize_use(name), name, work)


async def write(
    caller: Caller,
    name: str,
    path: str,
    data: AsyncIterable[bytes],
    mode: str | None,
    user: str | None,
    metadata: dict[str, str] | None = None,
) -> WrittenFile:
    """Create or replace a file. `metadata`, if given, replaces the file's own."""
    ctx = await caller.authorize_file_change(name)
    caller.audit(path=path)
    if metadata and sum(len(key + value) for key, value in metadata.items()) > MAX_METADATA:
        raise InvalidRequestError("invalid_request", f"A file's metadata may have {MAX_METADATA} characters.")
    arguments = {"path": path, "mode": _octal(mode), "user": user, "metadata": metadata}
    written = parse(
        _Written, await call_and_read(ctx, name, "write_file", arguments, partial(upload, data=data))
    )
    return WrittenFile(path=printable(written.path), size=written.size, mode=f"{written.mode:04o}")


async def write_archive(
    caller: Caller,
    name: str,
    path: str,
    data: AsyncIterable[bytes],
    user: str | None,
    *,
    as_writes: bool = False,
) -> None:
    """Unpack a tar archive. With `as_writes`, its files land as `write` would put them, with a new time."""
    ctx = await caller.authorize_file_change(name)
    caller.audit(path=path)
    arguments = {"path": path, "user": user, "as_writes": as_writes}
    await call_and_read(ctx, name, "write_archive", arguments, partial(upload, data=data))


async def list_directory(
    caller: Caller, name: str, path: str, cursor: Cursor, limit: int, user: str | None, *, wake: bool = True
) -> Page[FileInfo]:
    ctx, after = caller.authorize_use(name), from_cursor(cursor)
    call = call_guest if wake else _peek
    reply = await call(ctx, name, "list_files", path=path, after=after, limit=limit, user=user)
    page = parse(_DirectoryPage, reply)
    next_cursor = to_cursor(str(page.last)) if page.last else None
    return Page(items=[_describe(status) for status in page.items], next_cursor=next_cursor)


async def get(
    caller: Caller, name: str, path: str, user: str | None, *, follow: bool, wake: bool = True
) -> FileInfo:
    call = call_guest if wake else _peek
    reply = await call(caller.authorize_use(name), name, "stat", path=path, follow=follow, user=user)
    return _describe(parse(_Status, reply))


async def make_directory(caller: Caller, name: str, request: MkdirRequest) -> FileInfo:
    ctx, mode = await caller.authorize_file_change(name), _octal(request.mode)
    caller.audit(path=request.path)
    reply = await call_guest(ctx, name, "mkdir", path=request.path, mode=mode, user=request.user)
    return _describe(parse(_Status, reply))


async def move(caller: Caller, name: str, request: MoveRequest) -> FileInfo:
    caller.audit(path=request.path, to=request.to)
    reply = await call_guest(await caller.authorize_file_change(name), name, "move", **request.model_dump())
    return _describe(parse(_Status, reply))


async def delete(caller: Caller, name: str, path: str, user: str | None, *, recursive: bool) -> None:
    ctx = await caller.authorize_file_change(name)
    caller.audit(path=path)
    await call_guest(ctx, name, "delete_file", path=path, recursive=recursive, user=user)


async def _download(link: Link, op: str, **arguments: object) -> AsyncGenerator[bytes, None]:
    """Stream a file or an archive. The first part comes only once the guest knows that it can be read."""
    with link.channel(op, **arguments) as channel:
        data = await channel.receive()
        with no_retry():
            while data is not None:
                yield data
                data = await channel.receive()


async def _peek(ctx: Context, name: str, op: str, /, **arguments: object) -> Json:
    if (reply := await peek(ctx, name, op, **arguments)) is None:
        raise _not_running(name)
    return reply


async def _peek_file(ctx: Context, name: str, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
    if not (session := await running_session(ctx, name)):
        raise _not_running(name)
    async with aclosing(_download(session.link, "read_file", path=path, user=user, looking=True)) as parts:
        async for part in parts:
            yield part


def _not_running(name: str) -> ConflictError:
    detail = f"{name!r} is not running. Read the files of its latest snapshot, or let the call wake it."
    return ConflictError("not_running", detail)


def _octal(mode: str | None) -> int | None:
    return int(mode, 8) if mode else None


def _type(mode: int) -> FileType:
    return TYPES.get(stat.S_IFMT(mode), "device")


def _describe(status: _Status) -> FileInfo:
    path = posixpath.normpath(printable(status.path))
    return FileInfo(
        name=posixpath.basename(path),
        path=path,
        type=_type(status.mode),
        size=status.size,
        mode=f"{stat.S_IMODE(status.mode):04o}",
        uid=status.uid,
        gid=status.gid,
        modified_at=datetime.fromtimestamp(max(-(2**35), min(2**37, status.mtime)), UTC),
        target=printable(status.target) if status.target else None,
        target_type=None if status.target_mode is None else _type(status.target_mode),
        owner=printable(status.owner) if status.owner else None,
        group=printable(status.group) if status.group else None,
        metadata=status.metadata,
    )


def printable(name: object) -> str:
    """Write each byte that is not valid UTF-8 as \\xNN, since JSON cannot hold it."""
    try:
        return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return ascii(name)
