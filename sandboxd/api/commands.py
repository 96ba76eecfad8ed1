import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from ..errors import SandboxdError
from ..guest.wire import LinkLost
from ..lifecycle import Context, work
from ..link import parse
from ..models import CommandInfo, Encoding, ExecRequest, ExecResult, ExitEvent, Name, SignalRequest
from .parameters import BYTES, Ctx, SandboxName, context
from .problems import problem
from .routing import JsonRoute
from .streaming import Streamed

router = APIRouter(prefix="/sandboxes/{name}", tags=["commands"], route_class=JsonRoute)

NDJSON = "application/x-ndjson"


@router.post(
    "/exec",
    response_model=ExecResult,
    responses={
        200: {"content": {NDJSON: {}}},
        202: {"model": CommandInfo, "description": "In the background"},
    },
)
async def exec_command(name: SandboxName, body: ExecRequest, request: Request) -> Response:
    """Answers 200 whatever the exit code. With `Accept: application/x-ndjson` it streams."""
    ctx = context(request)  # a dependency would add a tenth to our share of a warm command
    if NDJSON in request.headers.get("accept", "") and not body.background:
        return Streamed(_lines(ctx, name, body), NDJSON)
    *_, command = [event async for event in work.execute(ctx, name, body, follow=False)]
    if body.background:
        return Response(command.model_dump_json(), 202, media_type="application/json")
    return Response(parse(ExecResult, command.model_dump()).model_dump_json(), media_type="application/json")


@router.get("/commands/{id}")
async def read_command(ctx: Ctx, name: SandboxName, id: Name, encoding: Encoding = "utf-8") -> CommandInfo:
    """A command of the last day, with its output so far."""
    return await work.read_command(ctx, name, id, encoding)


@router.post("/commands/{id}/signal")
async def signal_command(
    ctx: Ctx, name: SandboxName, id: Name, body: SignalRequest | None = None
) -> CommandInfo:
    """Signals the command and all that it started. Does nothing to one that has ended."""
    return await work.signal(ctx, name, id, (body or SignalRequest()).signal)


@router.post("/commands/{id}/stdin", status_code=204, openapi_extra={"requestBody": BYTES})
async def write_stdin(ctx: Ctx, name: SandboxName, id: Name, request: Request, close: bool = False) -> None:
    """Streams the body to a command that was started with `keep_stdin_open`."""
    await work.write_stdin(ctx, name, id, request.stream(), close)


async def _lines(ctx: Context, name: str, body: ExecRequest) -> AsyncGenerator[bytes, None]:
    started = False
    try:
        async with aclosing(work.execute(ctx, name, body, follow=True)) as events:
            async for event in events:
                started = True
                shown = parse(ExitEvent, event.model_dump()) if isinstance(event, CommandInfo) else event
                yield shown.model_dump_json().encode() + b"\n"
    except (SandboxdError, LinkLost) as error:
        if not started:
            raise
        yield json.dumps({"type": "error", **problem(error).model_dump()}).encode() + b"\n"
