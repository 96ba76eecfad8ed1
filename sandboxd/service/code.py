"""Running Python code in a sandbox's kernels, and managing the contexts that name those kernels."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ..errors import UnavailableError
from ..guest.protocol.output import Output
from ..guest.protocol.wire import LinkLost
from ..json_size import count_values
from ..link import Link, parse
from ..link.cells import Cell, bridge_source
from ..link.commands import render_text
from ..models import (
    CodeDisplay,
    CodeEnd,
    CodeEvent,
    CodeOutput,
    CodeRequest,
    CodeResult,
    ContextInfo,
    ContextRequest,
    Page,
)
from .caller import Caller
from .dispatch import call_guest, stream_with_retry

MAX_PRINTED = 1 << 20  # of each stream, in a result that is not streamed
MAX_RESULTS = 32 << 20
BYTES_PER_VALUE = 64  # about what a parsed JSON value costs

Events = AsyncGenerator[CodeEvent, None]


async def stream(caller: Caller, name: str, request: CodeRequest, *, must_exist: bool = False) -> Events:
    """Run a cell, and yield its events. Closing the generator interrupts the cell."""
    ctx = await caller.authorize_file_change(name)
    caller.audit(context=request.context)
    arguments = request.model_dump(exclude={"context"}) | {
        "must_exist": must_exist,
        "bridge": bridge_source(),
    }

    async def work(link: Link) -> Events:
        try:
            with link.channel("run_code", id=request.context, **arguments) as channel:
                cell = Cell(request.context, await channel.receive() or b"")
                yield cell.start()
                while (data := await channel.receive()) is not None:
                    for event in cell.feed(data):
                        if event:
                            yield event
                        await asyncio.sleep(0)  # one message can hold very many lines
                yield cell.end(await channel.result())
        except (LinkLost, UnavailableError) as error:  # a cell must not run twice, so this is never retried
            detail = f"The link to the sandbox broke ({error}). The cell may have run in part."
            raise UnavailableError("link_lost", detail) from error

    async with aclosing(stream_with_retry(ctx, name, work)) as events:
        async for event in events:
            yield event


async def run(caller: Caller, name: str, request: CodeRequest) -> CodeResult:
    """Run a cell, and collect its events into one result of a bounded size."""
    printed = {"stdout": Output(MAX_PRINTED), "stderr": Output(MAX_PRINTED)}
    results, room = [], MAX_RESULTS
    async with aclosing(stream(caller, name, request)) as events:
        async for event in events:
            if isinstance(event, CodeOutput):
                printed[event.type].add(printed[event.type].total, event.data.encode())
            elif isinstance(event, CodeDisplay) and room >= 0:
                text = event.model_dump_json().encode()
                if (room := room - len(text) - BYTES_PER_VALUE * count_values(text)) >= 0:
                    results.append(event.data)
            elif isinstance(event, CodeEnd):
                end = event
    if room < 0:
        end.notices.append(f"Results past {MAX_RESULTS >> 20} MiB were left out. Stream the cell to get all.")
    end.truncated |= room < 0 or any(output.omitted for output in printed.values())
    stdout, stderr = map(render_text, printed.values())
    return CodeResult(**dict(end), stdout=stdout, stderr=stderr, results=results)


async def list_contexts(caller: Caller, name: str) -> Page[ContextInfo]:
    reply = await call_guest(caller.authorize_use(name), name, "list_contexts")
    return parse(Page[ContextInfo], reply | {"next_cursor": None})


async def open_context(caller: Caller, name: str, context: str, request: ContextRequest) -> ContextInfo:
    ctx, arguments = await caller.authorize_file_change(name), request.model_dump()
    reply = await call_guest(ctx, name, "open_context", id=context, bridge=bridge_source(), **arguments)
    return parse(ContextInfo, reply)


async def restart_context(caller: Caller, name: str, context: str) -> ContextInfo:
    ctx = await caller.authorize_file_change(name)
    return parse(
        ContextInfo, await call_guest(ctx, name, "restart_context", id=context, bridge=bridge_source())
    )


async def delete_context(caller: Caller, name: str, context: str) -> None:
    await call_guest(await caller.authorize_file_change(name), name, "close_context", id=context)
