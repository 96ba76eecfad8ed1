"""Running commands, reading their output, and sending them signals and input."""

from binascii import a2b_base64
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from functools import partial

from pydantic import BaseModel, Field

from ..db import snapshots
from ..errors import AtCapacityError, CommandInterruptedError, NotFoundError, ServerError, UnavailableError
from ..guest.protocol.output import PIECE
from ..guest.protocol.wire import Json, LinkLost
from ..lifecycle import Context
from ..link import Link, parse
from ..link.commands import Execution, Transcript, read_command
from ..models import (
    MAX_OUTPUT,
    CommandInfo,
    CommandSummary,
    Encoding,
    EndEvent,
    ExecRequest,
    ExecResult,
    ExitEvent,
    OutputEvent,
    Page,
    StartEvent,
)
from ..snapshots import guest_files
from ..snapshots.trees import Trees
from .caller import Caller
from .dispatch import (
    OutcomeUnknownError,
    call_and_read,
    call_guest,
    outcome_unknown,
    peek,
    run_with_retry,
    running_session,
    stream_with_retry,
    upload,
)

Events = AsyncGenerator[StartEvent | OutputEvent | EndEvent | CommandInfo, None]


class _Stdin(BaseModel):
    received: int | None = Field(None, ge=0, lt=2**63)


async def execute(caller: Caller, name: str, request: ExecRequest, *, follow: bool) -> Events:
    """Run a command. Yields its start, then its output if `follow`, and last its CommandInfo."""
    ctx = await caller.authorize_file_change(name)
    execution = Execution(request, follow, {"token": caller.grant.name, "caller": caller.name or None})
    try:
        async with aclosing(stream_with_retry(ctx, name, execution.run)) as events:
            async for event in events:
                if isinstance(event, StartEvent):
                    caller.audit(id=event.id)
                yield event
    except (UnavailableError, AtCapacityError, LinkLost) as error:
        if not execution.sent:
            raise
        cause = f"The link to the sandbox broke: {error}." if isinstance(error, LinkLost) else error
        detail = f"{cause} The command may be running: repeat it with the id {execution.id} to join it."
        code = getattr(error, "code", "link_lost")
        retry_after = getattr(error, "retry_after", 1) if request.id else None  # without an id it would rerun
        raise OutcomeUnknownError(code, detail, retry_after=retry_after) from error


async def start(caller: Caller, name: str, request: ExecRequest) -> Events:
    """Run a command without streaming its output. Returns at its start. `finish` then waits for it."""
    events = execute(caller, name, request, follow=False)
    await anext(events)
    return events


async def finish(events: Events) -> CommandInfo:
    [command] = [event async for event in events if isinstance(event, CommandInfo)]
    return command


def as_result(command: CommandInfo) -> ExecResult:
    return parse(ExecResult, command.model_dump())


def as_exit_event(command: CommandInfo) -> ExitEvent:
    return parse(ExitEvent, command.model_dump())


async def wait(
    caller: Caller, name: str, command_id: str, encoding: Encoding, timeout: float | None
) -> CommandInfo:
    """Return a command when it ends, or as it is after `timeout` seconds."""
    read = partial(read_command, command_id=command_id, encoding=encoding)
    arguments = {"id": command_id, "wait": timeout}
    return await call_and_read(caller.authorize_use(name), name, "read_command", arguments, read)


async def get(caller: Caller, name: str, command_id: str, encoding: Encoding, *, wake: bool) -> CommandInfo:
    """Return a command. Without `wake`, or for a read-only token, a stopped sandbox's head is read."""
    ctx = caller.authorize_read(name)
    if wake and not caller.grant.read_only:
        return await wait(caller, name, command_id, encoding, 0)
    if session := await running_session(ctx, name):
        with session.link.channel("read_command", id=command_id, looking=True) as channel:
            return await read_command(channel, command_id, encoding)
    if not (entry := (await _saved_journal(ctx, name)).get(command_id)):
        detail = f"The head of {name!r} has no command with the id {command_id!r}."
        raise NotFoundError("command_not_found", detail)
    transcript = Transcript(command_id, encoding, MAX_OUTPUT)
    with suppress(Exception):  # root in the sandbox can write anything to the journal
        for stream, offset, data in entry.pop("output", []):
            transcript.add(PIECE.pack(stream, offset) + a2b_base64(data))
    return transcript.describe(entry)


async def search(
    caller: Caller, name: str, after: str | None, limit: int, *, wake: bool, **filters: object
) -> Page[CommandSummary]:
    """List commands, newest first. `wake` is as in `get`."""
    ctx = caller.authorize_read(name)
    call = call_guest if wake and not caller.grant.read_only else peek
    if (reply := await call(ctx, name, "list_commands", after=after, limit=limit, **filters)) is not None:
        return parse(Page[CommandSummary], reply | {"next_cursor": reply.get("last")})
    found = []
    for key, entry in reversed((await _saved_journal(ctx, name)).items()):
        if after:
            after = None if key == after else after
        elif all(value in (None, entry.get(field)) for field, value in filters.items()):
            with suppress(ServerError):
                found.append(parse(CommandSummary, entry | {"id": key}))
            if len(found) > limit:
                return Page(items=found[:limit], next_cursor=found[limit - 1].id)
    return Page(items=found, next_cursor=None)


async def signal(
    caller: Caller, name: str, command_id: str, signal: str, *, group_only: bool = False
) -> CommandInfo:
    """Signal all that the command has started, or only its process group."""
    ctx = await caller.authorize_file_change(name)
    read = partial(read_command, command_id=command_id, encoding="utf-8")
    arguments = {"id": command_id, "signal": signal, "group_only": group_only}
    return await call_and_read(ctx, name, "signal", arguments, read)


async def write_stdin(
    caller: Caller, name: str, command_id: str, data: AsyncIterable[bytes], offset: int | None, close: bool
) -> int | None:
    """Returns how many bytes the command has been sent in all, unless its guest is from version 0.1."""
    ctx, sent = await caller.authorize_file_change(name), False

    async def work(link: Link) -> Json:
        nonlocal sent
        with link.channel("write_stdin", id=command_id, offset=offset, close=close) as channel:
            sent = True
            return await upload(channel, data)

    try:
        return parse(_Stdin, await run_with_retry(ctx, name, work)).received
    except UnavailableError as error:
        if not sent:
            raise
        if offset is None:  # a retry would give the command the same bytes twice
            raise outcome_unknown(error) from error
        raise UnavailableError(error.code, error.detail, retry_after=1) from error


async def read_output(
    caller: Caller,
    name: str,
    command_id: str,
    since: list[int],
    encoding: Encoding,
    *,
    follow: bool,
    rejoin: bool,
) -> Events:
    """Yield a command's output from the offsets `since`, then its CommandInfo or, if it runs on, an end."""
    ctx = caller.authorize_use(name)
    transcript, started = Transcript.streaming(command_id, encoding, since), False

    async def work(link: Link) -> Events:
        nonlocal started
        since = transcript.offsets()
        with link.channel("read_output", id=command_id, since=since, follow=follow, rejoin=rejoin) as channel:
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
            command = await read_command(channel, command_id, encoding)
        for event in transcript.last_events():
            yield event
        if command.state != "finished":
            raise CommandInterruptedError("interrupted", "The command was cut off by the end of its session.")
        yield command

    try:
        async with aclosing(stream_with_retry(ctx, name, work)) as events:
            async for item in events:
                yield item
    except NotFoundError as error:
        if rejoin and error.code == "command_not_found":
            raise CommandInterruptedError("interrupted", "The command was lost with its session.") from error
        raise


async def _saved_journal(ctx: Context, name: str) -> dict[str, Json]:
    """Read the commands from the head. A command that was running then counts as interrupted."""
    if not (tree := await ctx.db(snapshots.head_tree, name)):
        return {}
    entries = await ctx.repository.threads(guest_files.journal, Trees(ctx.repository), tree)
    for entry in entries.values():
        if entry.get("state") == "running":
            entry["state"] = "interrupted"
    return entries
