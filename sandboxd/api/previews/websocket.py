"""Proxying a WebSocket to a preview. The visitor is accepted only once the program has accepted us."""

import asyncio
import socket
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Send
from websockets import ConnectionClosed, Headers, InvalidHandshake, InvalidStatus, InvalidURI
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import EXTERNAL_CLOSE_CODES

from ...guest.protocol.tunnel import splice
from ...lifecycle import Context
from ...service import previews
from ...tasks import cancel_and_wait
from .auth import Visit
from .http import STALL_SECONDS, check_response

MAX_MESSAGE = 16 << 20


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # the visitor follows it


async def proxy_websocket(ctx: Context, name: str, visit: Visit, receive: Receive, send: Send) -> None:
    await receive()  # the `websocket.connect` message
    client_end, tunnel_end = socket.socketpair()
    with client_end, tunnel_end:
        async with previews.connect(ctx, name, visit.origin, visit.exposed, b"", idempotent=True) as channel:
            tunnel = asyncio.create_task(splice(channel, tunnel_end))
            tunnel.add_done_callback(lambda _: tunnel_end.close())
            try:
                async with await _open(visit, client_end.dup()) as app:
                    assert app.response
                    protocol, headers = app.subprotocol, _forwarded_headers(app.response.headers)
                    await send({"type": "websocket.accept", "subprotocol": protocol, "headers": headers})
                    await _relay(app, receive, send)
            except InvalidStatus as error:
                check_response(error.response.status_code, _forwarded_headers(error.response.headers))
                refusal = Response(bytes(error.response.body), error.response.status_code)
                refusal.raw_headers += _forwarded_headers(error.response.headers)
                await refusal(visit.scope, receive, send)
            except (InvalidHandshake, InvalidURI, ValueError) as error:
                raise ConnectionError from error
            finally:
                await cancel_and_wait(tunnel)


def _open(visit: Visit, connection: socket.socket) -> connect:
    headers = [(name.decode(), value.decode("latin-1")) for name, value in visit.headers]
    return _ConnectWithoutRedirects(
        f"ws://{dict(headers)['host']}{visit.target.decode('latin-1')}",
        sock=connection,
        additional_headers=[(name, value) for name, value in headers if _is_end_to_end(name)],
        subprotocols=visit.scope["subprotocols"] or None,
        user_agent_header=None,
        compression=None,
        open_timeout=60,
        ping_interval=None,
        close_timeout=2,
        max_size=MAX_MESSAGE,
        max_queue=2,
    )


async def _relay(app: ClientConnection, receive: Receive, send: Send) -> None:
    async def inward() -> None:
        with suppress(ConnectionClosed):
            while (message := await receive())["type"] == "websocket.receive":
                async with asyncio.timeout(STALL_SECONDS):
                    await app.send(message["text"] if message.get("bytes") is None else message["bytes"])
            await app.close(_sendable(message.get("code")), message.get("reason") or "")
        await app.wait_closed()
        await outward

    async def pass_outward() -> None:
        with suppress(OSError, RuntimeError):  # the visitor has left
            with suppress(ConnectionClosed):
                async for data in app:
                    await send({"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data})
            code = _sendable(app.close_code)
            await send({"type": "websocket.close", "code": code, "reason": app.close_reason})

    outward = asyncio.create_task(pass_outward())
    tasks = outward, asyncio.create_task(inward())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        if app.transport.get_write_buffer_size():  # a closing frame would wait behind that for ever
            app.transport.abort()
        await cancel_and_wait(*tasks)


def _forwarded_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [
        (name.lower().encode(), value.encode("latin-1", "surrogateescape"))
        for name, value in headers.raw_items()
        if _is_end_to_end(name.lower())
    ]


def _is_end_to_end(name: str) -> bool:
    framing = ("host", "connection", "upgrade", "content-length", "transfer-encoding")
    return name not in framing and not name.startswith("sec-websocket-")


def _sendable(code: int | None) -> int:
    """Map a close code to one that may be sent. Some codes only mean that none was received."""
    if code is not None and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000):
        return code
    return 1000 if code == 1005 else 1001
