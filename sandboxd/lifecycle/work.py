"""What callers do inside a sandbox. Each of these wakes it, and counts as use."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TypeVar

from pydantic import BaseModel

from ..db import sandboxes
from ..errors import CommandInterruptedError, NotFoundError, UnavailableError
from ..guest.wire import Channel, Json, LinkLost
from ..link import Link, Sealed, parse
from ..link.commands import Execution
from ..link.commands import read_command as read_transcript
from ..models import CommandInfo, Encoding, ExecRequest, OutputEvent, StartEvent, WrittenFile
from .capacity import admit
from .context import Context
from .session import Session
from .waking import wake

T = TypeVar("T")

ATTEMPTS = 8
BLOCK = 512 << 10


@contextmanager
def using(session: Session) -> Iterator[Link]:
    session.calls += 1
    try:
        yield session.link
    finally:
        session.calls -= 1
        session.last_used = time.monotonic()


async def execute(
    ctx: Context, name: str, request: ExecRequest, *, follow: bool
) -> AsyncGenerator[StartEvent | OutputEvent | CommandInfo, None]:
    execution = Execution(request, follow)
    try:
        async with aclosing(_attend(ctx, name, execution.run)) as events:
            async for event in events:
                yield event
    except (UnavailableError, LinkLost) as error:
        if not execution.sent:
            raise
        # Without the id, trying again would run it twice.
        detail = f"{error} The command may be running: repeat it with the id {execution.id} to join it."
        code = getattr(error, "code", "link_lost")
        wait = getattr(error, "retry_after", 1) if request.id else None
        raise UnavailableError(code, detail, retry_after=wait) from error


async def read_command(ctx: Context, name: str, command_id: str, encoding: Encoding) -> CommandInfo:
    async def work(link: Link) -> CommandInfo:
        with link.channel("read_command", id=command_id) as channel:
            return await read_transcript(channel, command_id, encoding)

    return await _once(ctx, name, work)


async def signal(ctx: Context, name: str, command_id: str, signal: str) -> CommandInfo:
    async def work(link: Link) -> CommandInfo:
        with link.channel("signal", id=command_id, signal=signal) as channel:
            return await read_transcript(channel, command_id, "utf-8")

    return await _once(ctx, name, work)


async def write_stdin(
    ctx: Context, name: str, command_id: str, data: AsyncIterable[bytes], offset: int | None, close: bool
) -> None:
    async def work(link: Link) -> None:
        with link.channel("write_stdin", id=command_id, offset=offset, close=close) as channel:
            await _upload(channel, data)

    await _once(ctx, name, work)


def read_file(ctx: Context, name: str, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
    """The first part is empty, and comes once the file is open."""

    async def work(link: Link) -> AsyncGenerator[bytes, None]:
        with link.channel("read_file", path=path, user=user) as channel:
            await channel.receive()
            with _past_retrying():
                yield b""
                while (data := await channel.receive()) is not None:
                    yield data

    return _attend(ctx, name, work)


class _Written(BaseModel):
    path: object
    size: int
    mode: int


async def write_file(
    ctx: Context, name: str, path: str, data: AsyncIterable[bytes], mode: int | None, user: str | None
) -> WrittenFile:
    async def work(link: Link) -> WrittenFile:
        with link.channel("write_file", path=path, mode=mode, user=user) as channel:
            written = parse(_Written, await _upload(channel, data))
        shown = str(written.path).encode(errors="backslashreplace").decode()
        return WrittenFile(path=shown, size=written.size, mode=f"{written.mode:04o}")

    return await _once(ctx, name, work)


async def delete_file(ctx: Context, name: str, path: str, recursive: bool, user: str | None) -> None:
    async def work(link: Link) -> None:
        with link.channel("delete_file", path=path, recursive=recursive, user=user) as channel:
            await channel.result()

    await _once(ctx, name, work)


async def _attend(
    ctx: Context, name: str, work: Callable[[Link], AsyncGenerator[T, None]]
) -> AsyncGenerator[T, None]:
    """Do `work` on the live session; again on the next, if the guest was sealed or the link broke."""
    session = ctx.live(name) or await _wake(ctx, name)
    failures = 0
    while failures < ATTEMPTS:
        began = time.monotonic()
        try:
            with using(session) as link:
                async with aclosing(work(link)) as items:
                    async for item in items:
                        yield item
            return
        except (Sealed, LinkLost):
            failures = 1 if time.monotonic() - began > 1 else failures + 1
        try:
            previous, session = session, await _wake(ctx, name)
        except NotFoundError as error:
            raise CommandInterruptedError(
                "interrupted", "The sandbox was deleted during the call."
            ) from error
        if session.sandbox_id != previous.sandbox_id:
            raise CommandInterruptedError("interrupted", "The sandbox was deleted during the call.")
    raise UnavailableError("link_lost", "The link to the sandbox keeps breaking.", retry_after=1)


async def _once(ctx: Context, name: str, work: Callable[[Link], Awaitable[T]]) -> T:
    async def single(link: Link) -> AsyncGenerator[T, None]:
        yield await work(link)

    [result] = [item async for item in _attend(ctx, name, single)]
    return result


async def _wake(ctx: Context, name: str) -> Session:
    async def work() -> Session:
        await wake(ctx, await ctx.db(sandboxes.get, name), admit)
        return ctx.sessions[name]

    return await ctx.exclusively(name, work)


async def _upload(channel: Channel, data: AsyncIterable[bytes]) -> Json:
    await channel.receive()  # the guest is ready
    with _past_retrying():
        async for part in data:
            for start in range(0, len(part), BLOCK):
                await channel.send(part[start : start + BLOCK])
            if channel.answered:
                break
        channel.end()
        return await channel.result()


@contextmanager
def _past_retrying() -> Iterator[None]:
    """Part of a stream has gone by, and only the caller has all of it."""
    try:
        yield
    except (LinkLost, Sealed) as error:
        raise UnavailableError("link_lost", "The link to the sandbox broke during the transfer.") from error
