"""What callers do with commands. Each of these wakes the sandbox, and counts as use."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from functools import partial

from ..errors import AtCapacityError, CommandInterruptedError, NotFoundError, UnavailableError
from ..guest.protocol.wire import LinkLost
from ..lifecycle.context import Context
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
from .at_most_once import change_and_read, outcome_unknown
from .dispatch import ask, attend, once, upload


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
    read = partial(read_transcript, command_id=command_id, encoding="utf-8")
    return await change_and_read(ctx, name, "signal", read, {"id": command_id, "signal": signal})


async def write_stdin(
    ctx: Context, name: str, command_id: str, data: AsyncIterable[bytes], offset: int | None, close: bool
) -> None:
    sent = False

    async def work(link: Link) -> None:
        nonlocal sent
        with link.channel("write_stdin", id=command_id, offset=offset, close=close) as channel:
            sent = True
            await upload(channel, data)

    try:
        await once(ctx, name, work)
    except UnavailableError as error:
        if not sent:
            raise
        if offset is None:  # the command would get the same bytes twice
            raise outcome_unknown(error) from error
        raise UnavailableError(error.code, error.detail, retry_after=1) from error


async def search(ctx: Context, name: str, **filters: object) -> Page[CommandSummary]:
    answer = await ask(ctx, name, "list_commands", **filters)
    return parse(Page[CommandSummary], answer | {"next_cursor": answer.get("last")})


async def read_output(
    ctx: Context,
    name: str,
    command_id: str,
    since: list[int],
    encoding: Encoding,
    *,
    follow: bool,
    rejoin: bool,
) -> AsyncGenerator[StartEvent | OutputEvent | EndEvent | CommandInfo, None]:
    transcript, started = Transcript(command_id, encoding, 2, since), False

    async def work(link: Link) -> AsyncGenerator[StartEvent | OutputEvent | EndEvent | CommandInfo, None]:
        nonlocal started
        with link.channel(
            "read_output", id=command_id, since=transcript.ends(), follow=follow, rejoin=rejoin
        ) as channel:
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

    try:
        async with aclosing(attend(ctx, name, work)) as events:
            async for item in events:
                yield item
    except NotFoundError as error:
        if rejoin and error.code == "command_not_found":
            raise CommandInterruptedError("interrupted", "The command was lost with its session.") from error
        raise
