"""What callers do with commands. Each of these wakes the sandbox, and counts as use."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing

from ..errors import AtCapacityError, CommandInterruptedError, UnavailableError
from ..guest.wire import LinkLost
from ..link import Link, parse
from ..link.commands import Execution, Transcript
from ..link.commands import read_command as read_transcript
from ..models import (
    CommandInfo,
    CommandSummary,
    Encoding,
    EndEvent,
    ExecRequest,
    OutputEvent,
    Page,
    StartEvent,
)
from .attending import ask, attend, once, upload
from .context import Context


async def execute(
    ctx: Context, name: str, request: ExecRequest, *, follow: bool
) -> AsyncGenerator[StartEvent | OutputEvent | CommandInfo, None]:
    execution = Execution(request, follow)
    try:
        async with aclosing(attend(ctx, name, execution.run)) as events:
            async for event in events:
                yield event
    except (UnavailableError, AtCapacityError, LinkLost) as error:
        if not execution.sent:
            raise
        # Without the id, trying again would run it twice.
        cause = f"The link to the sandbox broke: {error}." if isinstance(error, LinkLost) else error
        detail = f"{cause} The command may be running: repeat it with the id {execution.id} to join it."
        code = getattr(error, "code", "link_lost")
        wait = getattr(error, "retry_after", 1) if request.id else None
        raise UnavailableError(code, detail, retry_after=wait) from error


async def read_command(
    ctx: Context, name: str, command_id: str, encoding: Encoding, wait: float | None = 0
) -> CommandInfo:
    async def work(link: Link) -> CommandInfo:
        with link.channel("read_command", id=command_id, wait=wait) as channel:
            return await read_transcript(channel, command_id, encoding)

    return await once(ctx, name, work)


async def signal(ctx: Context, name: str, command_id: str, signal: str) -> CommandInfo:
    async def work(link: Link) -> CommandInfo:
        with link.channel("signal", id=command_id, signal=signal) as channel:
            return await read_transcript(channel, command_id, "utf-8")

    return await once(ctx, name, work)


async def write_stdin(
    ctx: Context, name: str, command_id: str, data: AsyncIterable[bytes], offset: int | None, close: bool
) -> None:
    async def work(link: Link) -> None:
        with link.channel("write_stdin", id=command_id, offset=offset, close=close) as channel:
            await upload(channel, data)

    await once(ctx, name, work)


async def search(ctx: Context, name: str, **filters: object) -> Page[CommandSummary]:
    answer = await ask(ctx, name, "list_commands", **filters)
    return parse(Page[CommandSummary], answer | {"next_cursor": answer.get("last")})


def read_output(
    ctx: Context, name: str, command_id: str, since: list[int], encoding: Encoding, *, follow: bool
) -> AsyncGenerator[StartEvent | OutputEvent | EndEvent | CommandInfo, None]:
    transcript, started = Transcript(command_id, encoding, 2, since), False

    async def work(link: Link) -> AsyncGenerator[StartEvent | OutputEvent | EndEvent | CommandInfo, None]:
        nonlocal started
        with link.channel("read_output", id=command_id, since=transcript.ends(), follow=follow) as channel:
            await channel.receive()
            if not started:
                started = True
                yield StartEvent(id=command_id)
            async for event in transcript.events(channel):
                yield event
            if not (await channel.result()).get("ended"):
                yield EndEvent()
                return
        with link.channel("read_command", id=command_id) as channel:
            command = await read_transcript(channel, command_id, encoding)
        for event in transcript.last_events():
            yield event
        if command.state != "finished":
            raise CommandInterruptedError("interrupted", "The command was cut off by the end of its session.")
        yield command

    return attend(ctx, name, work)
