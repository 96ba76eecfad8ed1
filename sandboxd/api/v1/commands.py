from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from ...link import parse
from ...models import (
    CommandInfo,
    CommandState,
    CommandSummary,
    Encoding,
    ExecRequest,
    ExecResult,
    ExitEvent,
    Name,
    Page,
    SignalRequest,
    StartEvent,
)
from ...service import commands, peek
from ..middleware.audit import record
from ..middleware.permissions import reads, uses
from ..streaming import NDJSON, ndjson
from .disconnect import while_connected
from .parameters import BYTES, Ctx, Cursor, Limit, Offset, SandboxName, Wake, context, note_caller, wakes
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}", tags=["commands"], route_class=StrictRoute)

InputOffset = Annotated[
    int | None,
    Query(ge=0, description="Where the body starts in all input sent this way. No byte then counts twice."),
]
Rejoin = Annotated[
    bool,
    Query(
        description="With `follow`, to go on with an exec whose stream broke. As in exec, a slow reader "
        "slows the command, and one that was lost with its session is `interrupted`."
    ),
]


@router.post(
    "/exec",
    response_model=ExecResult,
    responses={
        200: {"content": {NDJSON: {}}},
        202: {"model": CommandInfo, "description": "In the background"},
    },
)
@uses
async def exec_command(name: SandboxName, body: ExecRequest, request: Request) -> Response:
    """Answers 200 whatever the exit code. With `Accept: application/x-ndjson` it streams."""
    ctx = context(request)  # a dependency would add a tenth to our share of a warm command
    await note_caller(request, name)
    if NDJSON in request.headers.get("accept", "") and not body.background:
        return ndjson(_events(request, commands.execute(ctx, name, body, follow=True)))
    start = await anext(events := commands.execute(ctx, name, body, follow=False))  # it runs, whoever leaves
    assert isinstance(start, StartEvent)
    record(request, id=start.id).close(202 if body.background else 200)
    async with while_connected(request):
        *_, command = [event async for event in events]
    if body.background:
        return Response(command.model_dump_json(), 202, media_type="application/json")
    return Response(parse(ExecResult, command.model_dump()).model_dump_json(), media_type="application/json")


@router.get("/commands")
@reads
async def list_commands(
    ctx: Ctx,
    name: SandboxName,
    request: Request,
    state: CommandState | None = None,
    background: bool | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
    wake: Wake = True,
) -> Page[CommandSummary]:
    """Those of the last day, newest first."""
    search = commands.search if wakes(request, wake) else peek.commands
    return await search(ctx, name, state=state, background=background, after=cursor, limit=limit)


@router.get("/commands/{id}")
@reads
async def read_command(
    ctx: Ctx, name: SandboxName, id: Name, request: Request, encoding: Encoding = "utf-8", wake: Wake = True
) -> CommandInfo:
    """A command of the last day, with its output so far."""
    read = commands.read_command if wakes(request, wake) else peek.command
    return await read(ctx, name, id, encoding)


@router.get("/commands/{id}/wait")
@uses
async def wait_for_command(
    ctx: Ctx,
    name: SandboxName,
    id: Name,
    request: Request,
    timeout: Annotated[float | None, Query(ge=0, le=1e9, description="Then answer while it runs.")] = None,
    encoding: Encoding = "utf-8",
) -> CommandInfo:
    async with while_connected(request):
        return await commands.read_command(ctx, name, id, encoding, timeout)


@router.get("/commands/{id}/output", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
@uses
async def read_output(
    ctx: Ctx,
    name: SandboxName,
    id: Name,
    request: Request,
    stdout_offset: Offset = 0,
    stderr_offset: Offset = 0,
    follow: Annotated[bool, Query(description="Go on with new output until the command ends.")] = False,
    encoding: Encoding = "utf-8",
    rejoin: Rejoin = False,
) -> Response:
    since = [stdout_offset, stderr_offset]
    events = commands.read_output(ctx, name, id, since, encoding, follow=follow, rejoin=rejoin)
    return ndjson(_events(request, events))


@router.post("/commands/{id}/signal")
@uses
async def signal_command(
    ctx: Ctx, name: SandboxName, id: Name, request: Request, body: SignalRequest | None = None
) -> CommandInfo:
    """Signals the command and all that it started. Does nothing to one that has ended."""
    await note_caller(request, name)
    return await commands.signal(ctx, name, id, (body or SignalRequest()).signal)


@router.post("/commands/{id}/stdin", status_code=204, openapi_extra={"requestBody": BYTES})
@uses
async def write_stdin(
    ctx: Ctx, name: SandboxName, id: Name, request: Request, offset: InputOffset = None, close: bool = False
) -> None:
    """Streams the body to a command that was started with `keep_stdin_open`."""
    await note_caller(request, name)
    await commands.write_stdin(ctx, name, id, request.stream(), offset, close)


async def _events(
    request: Request, events: AsyncGenerator[BaseModel, None]
) -> AsyncGenerator[BaseModel, None]:
    async with aclosing(events):
        async for event in events:
            if isinstance(event, StartEvent):
                record(request, id=event.id)
            yield parse(ExitEvent, event.model_dump()) if isinstance(event, CommandInfo) else event
