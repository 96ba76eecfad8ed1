from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from ..lifecycle import Context, work
from ..link import parse
from ..models import CommandInfo, Encoding, ExecRequest, ExecResult, ExitEvent, Name, SignalRequest
from .parameters import BYTES, Ctx, SandboxName, context, note_caller
from .routing import StrictRoute
from .streaming import NDJSON, ndjson

router = APIRouter(prefix="/sandboxes/{name}", tags=["commands"], route_class=StrictRoute)

Offset = Annotated[
    int | None,
    Query(ge=0, description="Where the body starts in all input sent this way. No byte then counts twice."),
]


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
    await note_caller(request, name)
    if NDJSON in request.headers.get("accept", "") and not body.background:
        return ndjson(_events(ctx, name, body))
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
    ctx: Ctx, name: SandboxName, id: Name, request: Request, body: SignalRequest | None = None
) -> CommandInfo:
    """Signals the command and all that it started. Does nothing to one that has ended."""
    await note_caller(request, name)
    return await work.signal(ctx, name, id, (body or SignalRequest()).signal)


@router.post("/commands/{id}/stdin", status_code=204, openapi_extra={"requestBody": BYTES})
async def write_stdin(
    ctx: Ctx, name: SandboxName, id: Name, request: Request, offset: Offset = None, close: bool = False
) -> None:
    """Streams the body to a command that was started with `keep_stdin_open`."""
    await note_caller(request, name)
    await work.write_stdin(ctx, name, id, request.stream(), offset, close)


async def _events(ctx: Context, name: str, body: ExecRequest) -> AsyncGenerator[BaseModel, None]:
    async with aclosing(work.execute(ctx, name, body, follow=True)) as events:
        async for event in events:
            yield parse(ExitEvent, event.model_dump()) if isinstance(event, CommandInfo) else event
