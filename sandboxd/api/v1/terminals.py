"""Routes for terminals. On the WebSocket, binary messages are the terminal's bytes, and text is JSON."""

import asyncio
from contextlib import aclosing, suppress
from typing import Literal

from fastapi import APIRouter, Response, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from ...errors import InvalidRequestError
from ...models import Name, Page, TerminalInfo, TerminalRequest, TerminalSize
from ...service import terminals
from ...tasks import cancel_and_wait
from ..middleware.permissions import reads, uses
from ..problems import EXPECTED_ERRORS, problem, problem_response
from .parameters import ApiCaller, Offset, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/terminals", tags=["terminals"], route_class=StrictRoute)

PROBE_SECONDS = 0.5


class _Resize(TerminalSize):
    type: Literal["resize"]


@router.get("")
@reads
async def list_terminals(caller: ApiCaller, name: SandboxName) -> Page[TerminalInfo]:
    """List the terminals. Does not wake the sandbox."""
    return await terminals.list_all(caller, name)


@router.put("/{id}", responses={201: {"model": TerminalInfo, "description": "Started"}})
@uses
async def open_terminal(
    caller: ApiCaller, name: SandboxName, id: Name, response: Response, body: TerminalRequest | None = None
) -> TerminalInfo:
    """Start a terminal, unless it is running. To use it, open a WebSocket at this path + `/attach`."""
    info = await terminals.start(caller, name, id, body or TerminalRequest())
    response.status_code = 201 if info.created else 200
    return info


@router.delete("/{id}", status_code=204)
@uses
async def close_terminal(caller: ApiCaller, name: SandboxName, id: Name) -> None:
    """Close a terminal, and hang up on every process that it started."""
    await terminals.close(caller, name, id)


@router.websocket("/{id}/attach")
@uses
async def attach_terminal(
    caller: ApiCaller, socket: WebSocket, name: SandboxName, id: Name, offset: Offset = 0
) -> None:
    typed: asyncio.Queue[terminals.Input] = asyncio.Queue(8)
    async with aclosing(terminals.attach(caller, name, id, offset, typed.get)) as output:
        try:
            await anext(output)
        except EXPECTED_ERRORS as error:
            return await socket.send_denial_response(problem_response(error))
        await socket.accept()
        directions = _send_output(socket, output), _receive_input(socket, typed)
        tasks = [asyncio.create_task(direction) for direction in directions]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_wait(*tasks)
    with suppress(WebSocketDisconnect, RuntimeError):  # the client may have left
        try:
            done.pop().result()
        except EXPECTED_ERRORS as error:
            await socket.send_json({"type": "error", **problem(error).model_dump()})
        await socket.close()
    return None


async def _send_output(socket: WebSocket, output: terminals.Output) -> None:
    async for item in output:
        if isinstance(item, TerminalInfo):
            await socket.send_json({"type": "exit", "exit_code": item.exit_code})
            return
        skipped, data = item
        if skipped:
            await socket.send_json({"type": "skipped", "bytes": skipped})
        if data:
            await socket.send_bytes(data)


async def _receive_input(socket: WebSocket, typed: asyncio.Queue[terminals.Input]) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if (keys := message.get("bytes")) is not None:
            for start in range(0, len(keys), terminals.BLOCK):
                await _enqueue(socket, typed, keys[start : start + terminals.BLOCK])
            continue
        try:
            size = _Resize.model_validate_json(message["text"])
        except ValidationError as error:
            detail = 'Send keys as binary messages. Text must be {"type": "resize", "cols": N, "rows": N}.'
            raise InvalidRequestError("invalid_request", detail) from error
        await _enqueue(socket, typed, size)


async def _enqueue(socket: WebSocket, typed: asyncio.Queue[terminals.Input], item: terminals.Input) -> None:
    """Queue input. While the queue is full we do not read, so empty writes detect a client that has left."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                return await typed.put(item)
        await socket.send_bytes(b"")
