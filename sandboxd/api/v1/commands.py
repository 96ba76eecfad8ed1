"""Routes for running commands and reading their output."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from ...models import (
    CommandInfo,
    CommandState,
    CommandSummary,
    Encoding,
    EndEvent,
    ExecRequest,
    ExecResult,
    ExitEvent,
    Name,
    OutputEvent,
    Page,
    SignalRequest,
    StartEvent,
)
from ...service import commands
from ..middleware.permissions import reads, uses
from ..schema import streams
from ..streaming import accepts_ndjson, ndjson, while_connected
from .parameters import BYTES, ApiCaller, Cursor, Limit, Offset, SandboxName, Wake, caller_of
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}", tags=["commands"], route_class=StrictRoute)

InputOffset = Annotated[int | None, Query(ge=0, description="The body's position in the input, for retries.")]
Rejoin = Annotated[
    bool,
    Query(
        description="With `follow`, continue an exec whose stream broke. As in exec, a slow reader slows "
        "the command, and a command that was lost with its session gives the error `interrupted`."
    ),
]


@router.post(
    "/exec",
    response_model=ExecResult,
    responses={
        **streams(StartEvent, OutputEvent, ExitEvent),
        202: {"model": CommandInfo, "description": "Started in the background"},
    },
)
@uses
async def exec_command(name: SandboxName, body: ExecRequest, request: Request) -> Response:
    """Run a command. The status is 200 whatever its exit code. `Accept: application/x-ndjson` streams it."""
    caller = await caller_of(request)  # as a dependency, this would cost each command 10% more of our time
    if accepts_ndjson(request) and not body.background:
        return ndjson(_events(commands.execute(caller, name, body, follow=True)))
    events = await commands.start(caller, name, body)  # it starts even if the client disconnects
    request.state.audit.close(202 if body.background else 200)  # now, since the command may run for hours
    async with while_connected(request):
        command = await commands.finish(events)
    if body.background:
        return Response(command.model_dump_json(), 202, media_type="application/json")
    return Response(commands.as_result(command).model_dump_json(), media_type="application/json")


@router.get("/commands")
@reads
async def list_commands(
    caller: ApiCaller,
    name: SandboxName,
    state: CommandState | None = None,
    background: bool | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
    wake: Wake = True,
) -> Page[CommandSummary]:
    """List the commands of the last day, newest first."""
    return await commands.search(caller, name, cursor, limit, wake=wake, state=state, background=background)


@router.get("/commands/{id}")
@reads
async def read_command(
    caller: ApiCaller, name: SandboxName, id: Name, encoding: Encoding = "utf-8", wake: Wake = True
) -> CommandInfo:
    """Show a command of the last day, with its output so far."""
    return await commands.get(caller, name, id, encoding, wake=wake)


@router.get("/commands/{id}/wait")
@uses
async def wait_for_command(
    caller: ApiCaller,
    name: SandboxName,
    id: Name,
    request: Request,
    timeout: Annotated[float | None, Query(ge=0, le=1e9, description="The most seconds to wait.")] = None,
    encoding: Encoding = "utf-8",
) -> CommandInfo:
    """Wait for a command to end. After `timeout`, the command is returned while it is still running."""
    async with while_connected(request):
        return await commands.wait(caller, name, id, encoding, timeout)


@router.get(
    "/commands/{id}/output",
    response_class=Response,
    responses=streams(StartEvent, OutputEvent, ExitEvent, EndEvent),
)
@uses
async def read_output(
    caller: ApiCaller,
    name: SandboxName,
    id: Name,
    stdout_offset: Offset = 0,
    stderr_offset: Offset = 0,
    follow: Annotated[bool, Query(description="Keep streaming new output until the command ends.")] = False,
    encoding: Encoding = "utf-8",
    rejoin: Rejoin = False,
) -> Response:
    """Stream a command's output from the given offsets."""
    since = [stdout_offset, stderr_offset]
    events = commands.read_output(caller, name, id, since, encoding, follow=follow, rejoin=rejoin)
    return ndjson(_events(events))


@router.post("/commands/{id}/signal")
@uses
async def signal_command(
    caller: ApiCaller, name: SandboxName, id: Name, body: SignalRequest | None = None
) -> CommandInfo:
    """Send a signal to a command and every process that it started. A command that has ended is ignored."""
    return await commands.signal(caller, name, id, (body or SignalRequest()).signal)


@router.post("/commands/{id}/stdin", status_code=204, openapi_extra={"requestBody": BYTES})
@uses
async def write_stdin(
    caller: ApiCaller,
    name: SandboxName,
    id: Name,
    request: Request,
    offset: InputOffset = None,
    close: bool = False,
) -> None:
    """Stream the body to the input of a command that was started with `keep_stdin_open`."""
    await commands.write_stdin(caller, name, id, request.stream(), offset, close)


async def _events(events: commands.Events) -> AsyncGenerator[BaseModel, None]:
    async with aclosing(events):
        async for event in events:
            yield commands.as_exit_event(event) if isinstance(event, CommandInfo) else event
