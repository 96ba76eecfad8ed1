"""Watching a directory in a sandbox for changes, as a stream or by polling."""

import posixpath
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Literal

from pydantic import BaseModel

from ..errors import SandboxdError
from ..guest.protocol.wire import Json
from ..link import Link, LinkLost, parse
from ..models import FileChange, WatchStarted
from .caller import Caller
from .dispatch import call_guest, peek, stream_with_retry
from .files import printable


class _Change(BaseModel):
    type: Literal["create", "write", "remove", "rename", "chmod"]
    name: Any  # it may not be valid UTF-8, which pydantic's `str` refuses


class _Batch(BaseModel):
    root: Any
    items: list[_Change]
    next: int


async def start(caller: Caller, name: str, path: str, user: str | None, *, recursive: bool) -> str:
    """Begin to queue the changes in a directory, and return the watch's id for `poll` and `close`."""
    ctx, watch_id = caller.authorize_use(name), uuid.uuid4().hex
    await call_guest(ctx, name, "open_watch", id=watch_id, path=path, user=user, recursive=recursive)
    return watch_id


async def poll(caller: Caller, name: str, watch_id: str) -> list[FileChange]:
    """Return the next changes that no earlier call has returned, without waiting."""
    ctx = caller.authorize_use(name)
    return _parse(await call_guest(ctx, name, "read_watch", id=watch_id, after=None, wait=False))[0]


async def close(caller: Caller, name: str, watch_id: str) -> None:
    await call_guest(caller.authorize_use(name), name, "close_watch", id=watch_id)


async def follow(
    caller: Caller, name: str, path: str, user: str | None, *, recursive: bool
) -> AsyncGenerator[WatchStarted | FileChange, None]:
    """Yield a start event, and then each change for ever. The watch outlasts a pause and a broken link."""
    ctx, after = caller.authorize_use(name), 0
    watch_id = await start(caller, name, path, user, recursive=recursive)

    async def clean_up() -> None:
        with suppress(SandboxdError, LinkLost):
            await peek(ctx, name, "close_watch", id=watch_id)

    async def work(link: Link) -> AsyncGenerator[FileChange, None]:
        nonlocal after
        while True:
            with link.channel("read_watch", id=watch_id, after=after, wait=True) as channel:
                changes, after = _parse(await channel.result())
            for change in changes:
                yield change

    try:
        yield WatchStarted()
        async with aclosing(stream_with_retry(ctx, name, work)) as changes:
            async for change in changes:
                yield change
    finally:
        ctx.tasks.background(f"close a watch in {name}", clean_up())


def _parse(reply: Json) -> tuple[list[FileChange], int]:
    batch = parse(_Batch, reply)
    root, changes = printable(batch.root)[:4096], []
    for change in batch.items[:1000]:
        relative = printable(change.name)
        changes.append(FileChange(type=change.type, name=relative, path=posixpath.join(root, relative)))
    return changes, batch.next
