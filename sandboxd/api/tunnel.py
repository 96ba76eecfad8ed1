"""Carrying a TCP connection over a WebSocket.

Binary messages are the connection's bytes, and may be empty. The text message {"type": "eof"} says that its
sender will write no more. Once both sides have sent it, we close the WebSocket.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from typing import Literal

from anyio import BrokenResourceError
from anyio.abc import ByteStream
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ValidationError
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from ..errors import InvalidRequestError, from_problem
from ..tasks import cancel_and_wait
from .problems import EXPECTED_ERRORS, problem, problem_response

PROBE_SECONDS = 5


class _Eof(BaseModel):
    type: Literal["eof"]


class TunnelAwareWebSocket(WebSocketsSansIOProtocol):
    """Uvicorn's WebSocket, except that a tunnel is not closed for a late pong.

    A pong waits behind the data, which a program may leave unread for as long as it likes. TCP still notices
    a client that has vanished, since our probes go unacknowledged.
    """

    def start_keepalive(self) -> None:
        if self.scope["path"].endswith("/connect"):
            self.ping_timeout = None
        super().start_keepalive()


async def serve_tunnel(socket: WebSocket, connection: AbstractAsyncContextManager[ByteStream]) -> None:
    """Open the connection, and only then accept the WebSocket, so that a refusal has its own status."""
    accepted = False
    with suppress(WebSocketDisconnect, RuntimeError):  # the client may leave at any time
        try:
            async with connection as stream:
                await socket.accept()
                accepted = True
                await _join(socket, stream)
        except EXPECTED_ERRORS as error:
            if not accepted:
                return await socket.send_denial_response(problem_response(error))
            await socket.send_json({"type": "error", **problem(error).model_dump()})
        await socket.close()
    return None


async def _join(socket: WebSocket, stream: ByteStream) -> None:
    """Copy both ways until both have ended.

    While the program reads nothing, neither do we. So empty messages are sent to detect a client that left.
    """
    copies = asyncio.create_task(_copy_in(socket, stream)), asyncio.create_task(_copy_out(socket, stream))
    try:
        running = set(copies)
        while running:
            done, running = await asyncio.wait(running, timeout=PROBE_SECONDS, return_when="FIRST_COMPLETED")
            for task in done:
                task.result()
            if not done:
                await socket.send_bytes(b"")
    except BrokenResourceError as error:
        raise from_problem(502, "connection_reset", f"The connection broke: {error}") from error
    finally:
        await cancel_and_wait(*copies)


async def _copy_out(socket: WebSocket, stream: ByteStream) -> None:
    async for data in stream:
        await socket.send_bytes(data)
    await socket.send_json({"type": "eof"})


async def _copy_in(socket: WebSocket, stream: ByteStream) -> None:
    """Pass on the client's bytes. If the program has gone, its last output must still reach the client."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        try:
            if (data := message.get("bytes")) is None:
                _Eof.model_validate_json(message["text"])
                return await stream.send_eof()
            await stream.send(data)
        except BrokenResourceError:
            return None
        except ValidationError as error:
            detail = 'Send data as binary messages. Text must be {"type": "eof"}.'
            raise InvalidRequestError("invalid_request", detail) from error
    raise WebSocketDisconnect
