"""A sandbox's terminals: programs on a PTY, which run on while nobody is attached."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from ..errors import ConflictError
from ..guest.protocol.terminal import KEYS, RESIZE, SIZE, TERMINAL_WINDOW
from ..guest.protocol.wire import Channel
from ..link import Link, parse
from ..link.commands import Transcript
from ..models import Page, TerminalInfo, TerminalRequest, TerminalSize
from ..tasks import cancel_and_wait
from .caller import Caller
from .dispatch import call_and_read, call_guest, no_retry, peek, stream_with_retry

BLOCK = 32 << 10

Input = bytes | TerminalSize
Output = AsyncGenerator[tuple[int, bytes] | TerminalInfo, None]


async def list_all(caller: Caller, name: str) -> Page[TerminalInfo]:
    reply = await peek(caller.authorize_read(name), name, "list_terminals") or {"items": []}
    return parse(Page[TerminalInfo], reply | {"next_cursor": None})


async def start(caller: Caller, name: str, terminal_id: str, request: TerminalRequest) -> TerminalInfo:
    ctx = await caller.authorize_file_change(name)
    reply = await call_guest(ctx, name, "open_terminal", id=terminal_id, **request.model_dump())
    if request.argv and "pid" not in reply:  # a guest of version 0.1 has started a shell instead
        if reply.get("created"):
            await close(caller, name, terminal_id)
        raise ConflictError("guest_outdated", "This session began before an upgrade. Stop the sandbox once.")
    return parse(TerminalInfo, reply)


async def close(caller: Caller, name: str, terminal_id: str) -> None:
    await call_guest(await caller.authorize_file_change(name), name, "close_terminal", id=terminal_id)


async def write(caller: Caller, name: str, terminal_id: str, item: Input) -> None:
    """Type into a terminal, or resize it, without attaching."""

    async def send(channel: Channel) -> None:
        await channel.receive()
        with no_retry():
            for message in _messages(item):
                await channel.send(message)
            channel.end()
            await channel.result()

    ctx = await caller.authorize_file_change(name)
    await call_and_read(ctx, name, "write_terminal", {"id": terminal_id}, send)


async def attach(
    caller: Caller,
    name: str,
    terminal_id: str,
    offset: int,
    next_input: Callable[[], Awaitable[Input]] | None,
) -> Output:
    """Yield (bytes skipped, output), and last the ended terminal. The first item is empty."""
    transcript = Transcript.streaming(terminal_id, "base64", [offset, 0])

    async def forward_input(channel: Channel) -> None:
        while next_input:
            for message in _messages(await next_input()):
                await channel.send(message)

    async def work(link: Link) -> Output:
        since = transcript.offsets()[:1]
        with link.channel("attach_terminal", id=terminal_id, since=since, window=TERMINAL_WINDOW) as channel:
            await channel.receive()
            yield 0, b""
            forwarding = asyncio.create_task(forward_input(channel))
            try:
                while (message := await channel.receive()) is not None:
                    _, skipped, data = transcript.add(message)
                    yield skipped, data
            finally:
                await cancel_and_wait(forwarding)
            yield parse(TerminalInfo, await channel.result())

    async with aclosing(stream_with_retry(await caller.authorize_file_change(name), name, work)) as items:
        async for item in items:
            yield item


def _messages(item: Input) -> list[bytes]:
    if isinstance(item, TerminalSize):
        return [RESIZE + SIZE.pack(item.cols, item.rows)]
    return [KEYS + item[start : start + BLOCK] for start in range(0, len(item), BLOCK)]
