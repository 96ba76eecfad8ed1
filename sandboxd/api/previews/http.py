"""One HTTP request to a preview. Bodies pass as they come, and unchanged."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

import h11
from starlette.types import Receive, Send

from ...lifecycle import Context
from ...link.streams import ChannelStream
from ...network.streams import BROKEN, MAX_HEAD, Http, cancel
from ...service import ports
from .auth import Visit

HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"upgrade", b"expect", b"http2-settings"}
CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
STALL_SECONDS = 300  # while a program takes no input, we cannot see its visitor leave


def check_answer(status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Our own server would fail on what is refused here."""
    if not 100 <= status < 600 or any(CONTROL.search(value) for _, value in headers):
        raise ConnectionError


async def pass_request(ctx: Context, name: str, visit: Visit, receive: Receive, send: Send) -> None:
    headers = [pair for pair in visit.headers if pair[0] not in HOP_BY_HOP]
    state = h11.Connection(h11.CLIENT, MAX_HEAD)
    head = state.send(h11.Request(method=visit.scope["method"], target=visit.target, headers=headers))
    connected: asyncio.Future[Http] = asyncio.get_running_loop().create_future()

    async def upload() -> None:
        """Ends when the visitor leaves, or has had the whole answer."""
        while (message := await receive())["type"] == "http.request":
            if message["body"] or b"transfer-encoding" in dict(headers):
                app = await connected
                async with asyncio.timeout(STALL_SECONDS):
                    with suppress(*BROKEN):  # it may have answered early
                        if message["body"]:
                            await app.send(h11.Data(data=message["body"]))
                        if not message["more_body"]:
                            await app.send(h11.EndOfMessage())

    async def download() -> None:
        async with ports.connect(
            ctx, name, visit.origin, visit.exposed, head, safe=visit.only_reads
        ) as channel:
            app = Http(h11.CLIENT, ChannelStream(channel))
            app.state = state
            connected.set_result(app)
            await _pass_answer(app, send)
            channel.end()

    tasks = uploading, downloading = asyncio.create_task(upload()), asyncio.create_task(download())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        (downloading if downloading.done() else uploading).result()
    finally:
        await cancel(*tasks)


async def _pass_answer(app: Http, send: Send) -> None:
    while not isinstance(event := await app.receive(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            check_answer(event.status_code, event.headers)
            # Our server would wait for the bytes of a length that is not the body's.
            unsized = event.status_code in (204, 304) or b"transfer-encoding" in dict(event.headers)
            dropped = HOP_BY_HOP | {b"transfer-encoding"} | ({b"content-length"} if unsized else set())
            headers = [pair for pair in event.headers if pair[0] not in dropped]
            await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        elif not isinstance(event, h11.InformationalResponse):
            raise ConnectionError
    await send({"type": "http.response.body"})
