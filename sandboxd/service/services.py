"""What callers do with a sandbox's services and terminals."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable

from ..db import sandboxes
from ..errors import NotFoundError
from ..guest.protocol.terminal import TERMINAL_WINDOW
from ..lifecycle.context import Context
from ..lifecycle.sessions import settings_of
from ..link import Link, parse
from ..link.commands import Transcript
from ..models import Encoding, EndEvent, OutputEvent, Page, ServiceInfo, TerminalInfo
from .dispatch import attend, look


async def list_services(ctx: Context, name: str) -> list[ServiceInfo]:
    answer = await look(ctx, name, "list_services") or {"items": []}
    live = {info.name: info for info in parse(Page[ServiceInfo], answer | {"next_cursor": None}).items}
    names = settings_of(await ctx.db(sandboxes.get, name)).services
    return [live.get(service) or ServiceInfo(name=service, state="stopped") for service in sorted(names)]


async def check_service(ctx: Context, name: str, service: str) -> None:
    """So that a mistyped name wakes nothing."""
    if service not in (known := settings_of(await ctx.db(sandboxes.get, name)).services):
        detail = f"{name!r} has no service {service!r}. It has: {', '.join(known) or 'none'}."
        raise NotFoundError("service_not_found", detail)


def read_service_log(
    ctx: Context, name: str, service: str, offset: int, encoding: Encoding, *, follow: bool
) -> AsyncGenerator[OutputEvent | EndEvent | None, None]:
    """The first item is None, and comes at once."""
    transcript = Transcript(service, encoding, 2, [offset, 0])

    async def work(link: Link) -> AsyncGenerator[OutputEvent | EndEvent | None, None]:
        with link.channel(
            "read_service_log", name=service, since=transcript.ends(), follow=follow
        ) as channel:
            await channel.receive()
            yield None
            async for event in transcript.events(channel):
                yield event
        yield EndEvent()

    return attend(ctx, name, work)


async def list_terminals(ctx: Context, name: str) -> Page[TerminalInfo]:
    answer = await look(ctx, name, "list_terminals") or {"items": []}
    return parse(Page[TerminalInfo], answer | {"next_cursor": None})


def attach(
    ctx: Context, name: str, terminal_id: str, offset: int, next_input: Callable[[], Awaitable[bytes]]
) -> AsyncGenerator[tuple[int, bytes] | TerminalInfo, None]:
    """Output with its offset, which is first empty; then the terminal as it ended."""
    transcript = Transcript(terminal_id, "base64", 2, [offset, 0])

    async def work(link: Link) -> AsyncGenerator[tuple[int, bytes] | TerminalInfo, None]:
        async def forward() -> None:
            while True:
                await channel.send(await next_input())

        since = transcript.ends()[:1]
        with link.channel("attach_terminal", id=terminal_id, since=since, window=TERMINAL_WINDOW) as channel:
            await channel.receive()
            yield since[0], b""
            forwarding = asyncio.create_task(forward())
            try:
                while (message := await channel.receive()) is not None:
                    data = transcript.add(message)[2]
                    yield transcript.ends()[0] - len(data), data
            finally:
                forwarding.cancel()
                await asyncio.gather(forwarding, return_exceptions=True)
            yield parse(TerminalInfo, await channel.result())

    return attend(ctx, name, work)
