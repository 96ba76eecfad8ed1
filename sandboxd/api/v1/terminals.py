"""Terminals. On the WebSocket, binary messages are the terminal's bytes, and text messages are JSON."""

import asyncio
from contextlib import aclosing, suppress
from typing import Literal

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from ...errors import InvalidRequestError, SandboxdError
from ...guest.protocol.terminal import KEYS, RESIZE, SIZE
from ...guest.protocol.wire import LinkLost
from ...link import parse
from ...models import Name, Page, TerminalInfo, TerminalRequest, TerminalSize
from ...network.streams import cancel
from ...service import services
from ...service.at_most_once import change
from ..middleware.permissions import reads, uses
from ..problems import problem, problem_response
from .parameters import Ctx, Offset, SandboxName, context, note_caller
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/terminals", tags=["terminals"], route_class=StrictRoute)

BLOCK = 32 << 10
PROBE_SECONDS = 0.5


class _Resize(TerminalSize):
    type: Literal["resize"]


@router.get("")
@reads
async def list_terminals(ctx: Ctx, name: SandboxName) -> Page[TerminalInfo]:
    """Wakes nothing."""
    return await services.list_terminals(ctx, name)


@router.put("/{id}", responses={201: {"model": TerminalInfo, "description": "Started"}})
@uses
async def open_terminal(
    ctx: Ctx,
    name: SandboxName,
    id: Name,
    request: Request,
    response: Response,
    body: TerminalRequest | None = None,
) -> TerminalInfo:
    """Starts it, unless it is running. Attach with a WebSocket at `attach` below this path."""
    await note_caller(request, name)
    answer = await change(ctx, name, "open_terminal", id=id, **(body or TerminalRequest()).model_dump())
    info = parse(TerminalInfo, answer)
    response.status_code = 201 if info.created else 200
    return info


@router.delete("/{id}", status_code=204)
@uses
async def close_terminal(ctx: Ctx, name: SandboxName, id: Name, request: Request) -> None:
    """Hangs up on all that it started."""
    await note_caller(request, name)
    await change(ctx, name, "close_terminal", id=id)


@router.websocket("/{id}/attach")
@uses
async def attach_terminal(socket: WebSocket, name: SandboxName, id: Name, offset: Offset = 0) -> None:
    typed: asyncio.Queue[bytes] = asyncio.Queue(8)
    async with aclosing(services.attach(context(socket), name, id, offset, typed.get)) as output:
        try:
            await note_caller(socket, name)
            await anext(output)
        except (SandboxdError, LinkLost) as error:
            return await socket.send_denial_response(problem_response(error))
        await socket.accept()

        async def show() -> None:
            position = offset
            async for item in output:
                if isinstance(item, TerminalInfo):
                    return await socket.send_json({"type": "exit", "exit_code": item.exit_code})
                if item[0] != position:
                    await socket.send_json({"type": "skipped", "bytes": item[0] - position})
                if item[1]:
                    await socket.send_bytes(item[1])
                position = item[0] + len(item[1])
            return None

        tasks = [asyncio.create_task(show()), asyncio.create_task(_listen(socket, typed))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel(*tasks)
    with suppress(WebSocketDisconnect, RuntimeError):  # the client may have left
        try:
            done.pop().result()
        except (SandboxdError, LinkLost) as error:
            await socket.send_json({"type": "error", **problem(error).model_dump()})
        await socket.close()
    return None


async def _listen(socket: WebSocket, typed: asyncio.Queue[bytes]) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if (keys := message.get("bytes")) is not None:
            for start in range(0, len(keys), BLOCK):
                await _pass_on(socket, typed, KEYS + keys[start : start + BLOCK])
            continue
        try:
            size = _Resize.model_validate_json(message["text"])
        except ValidationError as error:
            detail = 'Send keys as binary messages. Text must be {"type": "resize", "cols": N, "rows": N}.'
            raise InvalidRequestError("invalid_request", detail) from error
        await _pass_on(socket, typed, RESIZE + SIZE.pack(size.cols, size.rows))


async def _pass_on(socket: WebSocket, typed: asyncio.Queue[bytes], message: bytes) -> None:
    """While the program takes no keys we read nothing, so only a write can tell that the client has left."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                return await typed.put(message)
        await socket.send_bytes(b"")
