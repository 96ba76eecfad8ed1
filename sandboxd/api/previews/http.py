"""Proxying one HTTP request to a preview. Bodies are streamed unchanged."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

import h11
from starlette.types import Receive, Send

from ...lifecycle import Context
from ...link.streams import ChannelStream
from ...network.streams import IO_ERRORS, MAX_HEAD, Http
from ...service import previews
from ...tasks import cancel_and_wait
from .auth import Visit

HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"upgrade", b"expect", b"http2-settings"}
CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
STALL_SECONDS = 300  # while the program reads no input, we cannot notice that the visitor has left


def check_response(status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Refuse a status or a header that would make our own HTTP server fail."""
    if not 100 <= status < 600 or any(CONTROL.search(value) for _, value in headers):
        raise ConnectionError


async def proxy_request(ctx: Context, name: str, visit: Visit, receive: Receive, send: Send) -> None:
    headers = [pair for pair in visit.headers if pair[0] not in HOP_BY_HOP]
    state = h11.Connection(h11.CLIENT, MAX_HEAD)
    head = state.send(h11.Request(method=visit.scope["method"], target=visit.target, headers=headers))
    connected: asyncio.Future[Http] = asyncio.get_running_loop().create_future()

    async def upload() -> None:
        """Forward the request's body. Returns when the visitor disconnects or has the whole response."""
        while (message := await receive())["type"] == "http.request":
            if message["body"] or b"transfer-encoding" in dict(headers):
                app = await connected
                async with asyncio.timeout(STALL_SECONDS):
                    with suppress(*IO_ERRORS):  # the program may have answered without reading it all
                        if message["body"]:
                            await app.send(h11.Data(data=message["body"]))
                        if not message["more_body"]:
                            await app.send(h11.EndOfMessage())

    async def download() -> None:
        async with previews.connect(
            ctx, name, visit.origin, visit.exposed, head, idempotent=visit.read_only
        ) as channel:
            app = Http(h11.CLIENT, ChannelStream(channel))
            app.state = state
            connected.set_result(app)
            await _forward_response(app, visit, send)
            channel.end()

    uploading, downloading = asyncio.create_task(upload()), asyncio.create_task(download())
    try:
        await asyncio.wait([uploading, downloading], return_when=asyncio.FIRST_COMPLETED)
        (downloading if downloading.done() else uploading).result()
    finally:
        await cancel_and_wait(uploading, downloading)


async def _forward_response(app: Http, visit: Visit, send: Send) -> None:
    while not isinstance(event := await app.receive(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            check_response(event.status_code, event.headers)
            # Here Content-Length is not the body's length, and our server would wait for that many bytes.
            unsized = event.status_code in (204, 304) or b"transfer-encoding" in dict(event.headers)
            dropped = HOP_BY_HOP | {b"transfer-encoding"} | ({b"content-length"} if unsized else set())
            headers = [
                (name, visit.public_location(value) if name == b"location" else value)
                for name, value in event.headers
                if name not in dropped
            ]
            await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        elif not isinstance(event, h11.InformationalResponse):
            raise ConnectionError
    await send({"type": "http.response.body"})
