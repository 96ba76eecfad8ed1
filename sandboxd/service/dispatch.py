"""Getting a call to a sandbox's live session: waking it first, and again if it stops under the call."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TypeVar

from ..db import sandboxes
from ..errors import CommandInterruptedError, NotFoundError, UnavailableError
from ..guest.protocol.wire import Channel, Json, LinkLost, Stalled
from ..lifecycle.admission import admit
from ..lifecycle.context import Context
from ..lifecycle.sessions import Session
from ..lifecycle.wake import revive, wake
from ..link import Link, Sealed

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


async def ready_session(ctx: Context, name: str) -> Session:
    return ctx.ready(name) or await woken(ctx, name)


async def attend(
    ctx: Context, name: str, work: Callable[[Link], AsyncGenerator[T, None]]
) -> AsyncGenerator[T, None]:
    """Do `work` on the live session; again on the next, if the guest was sealed or the link broke.

    So `work` must be safe to repeat. For a call that is not, see `repeating.change`.
    """
    session = await ready_session(ctx, name)
    failures, stalled = 0, False
    while failures < ATTEMPTS:
        began = time.monotonic()
        try:
            with using(session) as link:
                async with aclosing(work(link)) as items:
                    async for item in items:
                        yield item
            return
        except Stalled:
            if stalled:
                raise
            stalled = True  # a new link mends it, if the engine's stream was at fault
        except (Sealed, LinkLost):
            failures = 1 if time.monotonic() - began > 1 else failures + 1
        try:
            previous, session = session, await woken(ctx, name)
        except NotFoundError as error:
            raise CommandInterruptedError(
                "interrupted", "The sandbox was deleted during the call."
            ) from error
        if session.sandbox_id != previous.sandbox_id:
            raise CommandInterruptedError("interrupted", "The sandbox was deleted during the call.")
    raise UnavailableError("link_lost", "The link to the sandbox keeps breaking.", retry_after=1)


async def once(ctx: Context, name: str, work: Callable[[Link], Awaitable[T]]) -> T:
    async def single(link: Link) -> AsyncGenerator[T, None]:
        yield await work(link)

    [result] = [item async for item in attend(ctx, name, single)]
    return result


async def ask(ctx: Context, name: str, op: str, /, **arguments: object) -> Json:
    async def work(link: Link) -> Json:
        with link.channel(op, **arguments) as channel:
            return await channel.result()

    return await once(ctx, name, work)


async def running_session(ctx: Context, name: str) -> Session | None:
    """Without waking it."""

    async def relink() -> None:
        if (row := await ctx.db(sandboxes.get, name)).state == "running":
            await revive(ctx, row)

    if not ctx.live(name) and (await ctx.db(sandboxes.get, name)).state == "running":
        await ctx.exclusively(name, relink)
    return ctx.live(name)


async def look(ctx: Context, name: str, op: str, **arguments: object) -> Json | None:
    """Neither wakes the sandbox nor counts as use. None if it is stopped."""
    session = await running_session(ctx, name)
    return await session.link.call(op, looking=True, **arguments) if session else None


async def upload(channel: Channel, data: AsyncIterable[bytes]) -> Json:
    await channel.receive()  # the guest is ready
    with past_retrying():
        async for part in data:
            for start in range(0, len(part), BLOCK):
                await channel.send(part[start : start + BLOCK])
            if channel.answered:
                break
        channel.end()
        return await channel.result()


@contextmanager
def past_retrying() -> Iterator[None]:
    """Part of a stream has gone by, and only the caller has all of it."""
    try:
        yield
    except (LinkLost, Sealed) as error:
        raise UnavailableError("link_lost", "The link to the sandbox broke during the transfer.") from error


async def woken(ctx: Context, name: str) -> Session:
    async def work() -> Session:
        await wake(ctx, await ctx.db(sandboxes.get, name), admit)
        return ctx.sessions[name]

    return await ctx.exclusively(name, work)
