"""What callers do with a sandbox's files. Each of these wakes it, and counts as use."""

import posixpath
import stat
from collections.abc import AsyncGenerator, AsyncIterable
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from ..guest.protocol.wire import Json
from ..lifecycle.context import Context
from ..link import Link, parse
from ..models import FileInfo, FileType, WrittenFile
from .dispatch import ask, attend, once, past_retrying, upload

TYPES: dict[int, FileType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
}


class _Written(BaseModel):
    path: Any  # names are bytes, which pydantic takes for no text
    size: int
    mode: int = Field(ge=0, lt=1 << 16)


class _Status(_Written, allow_inf_nan=False):
    uid: int
    gid: int
    mtime: float
    target: Any


class _Listing(BaseModel):
    items: list[_Status]
    last: Any


def read(ctx: Context, name: str, op: str, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
    """A file, or an archive. The first part comes once it is known that it can be read."""

    async def work(link: Link) -> AsyncGenerator[bytes, None]:
        with link.channel(op, path=path, user=user) as channel:
            data = await channel.receive()
            with past_retrying():
                while data is not None:
                    yield data
                    data = await channel.receive()

    return attend(ctx, name, work)


async def write(
    ctx: Context, name: str, path: str, data: AsyncIterable[bytes], mode: int | None, user: str | None
) -> WrittenFile:
    async def work(link: Link) -> WrittenFile:
        with link.channel("write_file", path=path, mode=mode, user=user) as channel:
            written = parse(_Written, await upload(channel, data))
        return WrittenFile(path=_shown(written.path), size=written.size, mode=f"{written.mode:04o}")

    return await once(ctx, name, work)


async def write_archive(
    ctx: Context, name: str, path: str, data: AsyncIterable[bytes], user: str | None
) -> None:
    async def work(link: Link) -> None:
        with link.channel("write_archive", path=path, user=user) as channel:
            await upload(channel, data)

    await once(ctx, name, work)


async def list_folder(
    ctx: Context, name: str, path: str, after: str, limit: int, user: str | None
) -> tuple[list[FileInfo], str | None]:
    """Also the last name, if more follow."""
    found = parse(
        _Listing, await ask(ctx, name, "list_files", path=path, after=after, limit=limit, user=user)
    )
    return [_describe(status) for status in found.items], str(found.last) if found.last else None


def describe(answer: Json) -> FileInfo:
    return _describe(parse(_Status, answer))


def _describe(status: _Status) -> FileInfo:
    path = posixpath.normpath(_shown(status.path))
    return FileInfo(
        name=posixpath.basename(path),
        path=path,
        type=TYPES.get(stat.S_IFMT(status.mode), "device"),
        size=status.size,
        mode=f"{stat.S_IMODE(status.mode):04o}",
        uid=status.uid,
        gid=status.gid,
        modified_at=datetime.fromtimestamp(max(-(2**35), min(2**37, status.mtime)), UTC),
        target=_shown(status.target) if status.target else None,
    )


def _shown(name: object) -> str:
    """JSON has no way to say a byte that is not UTF-8, so it is spelled \\xNN."""
    try:
        return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return ascii(name)
