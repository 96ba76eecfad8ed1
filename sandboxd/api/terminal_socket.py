"""Connecting a WebSocket to a terminal. Binary messages are the terminal's bytes, and text is JSON."""

import asyncio
from contextlib import aclosing, suppress
from typing import Literal

from pydantic import ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from ..errors import InvalidRequestError
from ..models import TerminalInfo, TerminalSize
from ..service import Caller, terminals
from ..tasks import cancel_and_wait
from .problems import EXPECTED_ERRORS, problem

PROBE_SECONDS = 0.5


class _Resize(TerminalSize):
    type: Literal["resize"]


async def attach(
    socket: WebSocket, caller: Caller, name: str, terminal_id: str, offset: int, exit_field: str
) -> None:
    """Pass bytes both ways until the program exits or the client leaves, and close the socket.

    The socket is accepted once the terminal is found, unless it has been. An error before that is raised.
    `exit_field` is the name under which the last message gives the exit code.
    """
    typed: asyncio.Queue[terminals.Input] = asyncio.Queue(8)
    async with aclosing(terminals.attach(caller, name, terminal_id, offset, typed.get)) as output:
        await anext(output)
        if socket.application_state is WebSocketState.CONNECTING:
            await socket.accept()
        directions = _send_output(socket, output, exit_field), _receive_input(socket, typed)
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


async def _send_output(socket: WebSocket, output: terminals.Output, exit_field: str) -> None:
    async for item in output:
        if isinstance(item, TerminalInfo):
            await socket.send_json({"type": "exit", exit_field: item.exit_code})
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
