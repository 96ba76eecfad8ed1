"""Commands and logs, read without waking a sandbox or keeping it awake: from its guest, or else its head."""

from binascii import a2b_base64
from collections.abc import AsyncGenerator
from contextlib import suppress

from ..db import sandboxes, snapshots
from ..errors import NotFoundError, ServerError
from ..guest.protocol.output import PIECE
from ..guest.protocol.wire import Json
from ..lifecycle.context import Context
from ..link import parse
from ..link.commands import Transcript, read_command
from ..models import MAX_OUTPUT, CommandInfo, CommandSummary, Encoding, EndEvent, OutputEvent, Page
from ..snapshots import guest_files
from ..snapshots.trees import Trees
from .dispatch import look, running_session


async def commands(
    ctx: Context, name: str, after: str | None, limit: int, **filters: object
) -> Page[CommandSummary]:
    if answer := await look(ctx, name, "list_commands", after=after, limit=limit, **filters):
        return parse(Page[CommandSummary], answer | {"next_cursor": answer.get("last")})
    found = []
    for key, entry in reversed((await _journal(ctx, name)).items()):
        if after:
            after = None if key == after else after
        elif all(value in (None, entry.get(field)) for field, value in filters.items()):
            with suppress(ServerError):
                found.append(parse(CommandSummary, entry | {"id": key}))
            if len(found) > limit:
                return Page(items=found[:limit], next_cursor=found[limit - 1].id)
    return Page(items=found, next_cursor=None)


async def command(ctx: Context, name: str, command_id: str, encoding: Encoding) -> CommandInfo:
    if session := await running_session(ctx, name):
        with session.link.channel("read_command", id=command_id, looking=True) as channel:
            return await read_command(channel, command_id, encoding)
    if not (entry := (await _journal(ctx, name)).get(command_id)):
        raise NotFoundError(
            "command_not_found", f"The head of {name!r} has no command with the id {command_id!r}."
        )
    transcript = Transcript(command_id, encoding, MAX_OUTPUT)
    with suppress(Exception):  # whatever root in the sandbox has made of it
        for stream, offset, data in entry.pop("output", []):
            transcript.add(PIECE.pack(stream, offset) + a2b_base64(data))
    return transcript.describe(entry)


async def service_log(
    ctx: Context, name: str, service: str, offset: int, encoding: Encoding
) -> AsyncGenerator[OutputEvent | EndEvent, None]:
    transcript = Transcript(service, encoding, 2, [offset, 0])
    if session := await running_session(ctx, name):
        asked = {"name": service, "since": transcript.ends(), "follow": False, "looking": True}
        with session.link.channel("read_service_log", **asked) as channel:
            await channel.receive()
            async for event in transcript.events(channel):
                yield event
    elif tree := await _head_tree(ctx, name):
        start, data = await ctx.repository.threads(
            guest_files.service_log, Trees(ctx.repository), tree, service
        )
        if rest := data[max(0, offset - start) :]:
            yield transcript.event(*transcript.add(PIECE.pack(0, max(offset, start)) + rest))
    yield EndEvent()


async def _journal(ctx: Context, name: str) -> dict[str, Json]:
    if not (tree := await _head_tree(ctx, name)):
        return {}
    entries = await ctx.repository.threads(guest_files.journal, Trees(ctx.repository), tree)
    return {
        key: entry | {"state": "interrupted"} if entry.get("state") == "running" else entry
        for key, entry in entries.items()
    }


async def _head_tree(ctx: Context, name: str) -> str | None:
    head = (await ctx.db(sandboxes.get, name)).head
    return head and (await ctx.db(snapshots.get, head)).tree
