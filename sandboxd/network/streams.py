"""Sends HTTP/1.1 messages on byte streams, and copies bytes between two streams."""

import asyncio
import ssl
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11
from anyio import BrokenResourceError, ClosedResourceError, EndOfStream
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from ..tasks import cancel_and_wait

BLOCK = 256 << 10
MAX_HEAD = 128 << 10
HALF_CLOSED_SECONDS = 300

IO_ERRORS = (BrokenResourceError, ClosedResourceError, EndOfStream, OSError, ssl.SSLError, h11.ProtocolError)
"""The errors that mean that a connection has failed or ended."""


class Http:
    """One end of an HTTP/1.1 connection. `first` has any bytes that were already read from the stream."""

    def __init__(self, role: type[h11.CLIENT | h11.SERVER], stream: ByteStream, first: bytes = b"") -> None:
        self.stream = stream
        self.state = h11.Connection(role, MAX_HEAD)
        if first:
            self.state.receive_data(first)

    async def receive(self) -> object:
        """Return the next h11 event, reading from the stream as needed."""
        while (event := self.state.next_event()) is h11.NEED_DATA:
            try:
                self.state.receive_data(await self.stream.receive(BLOCK))
            except EndOfStream:
                self.state.receive_data(b"")
        return event

    async def send(self, event: Any) -> None:
        if data := self.state.send(event):
            await self.stream.send(data)

    async def refuse(self, status: int, text: str) -> None:
        """Send an error response. The text is in the status line too, since most programs show only that."""
        line = f"sandboxd: {text}".encode("ascii", "backslashreplace")
        length = str(len(line) + 1)
        headers = [("content-type", "text/plain"), ("content-length", length), ("connection", "close")]
        reason = f"{HTTPStatus(status).phrase} (".encode() + b" ".join(line.split())[:500] + b")"
        await self.send(h11.Response(status_code=status, headers=headers, reason=reason))
        with suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
            await self.send(h11.Data(data=line + b"\n"))

    def reuse(self) -> bool:
        """Prepare for the next request, and return whether the connection can carry one."""
        done = self.state.our_state is h11.DONE and self.state.their_state is h11.DONE
        if done:
            self.state.start_next_cycle()
        return done


async def join(client: ByteStream, server: ByteStream) -> None:
    """Copy bytes in both directions until both have ended. A failure of one direction ends the other."""
    activity = asyncio.Event()

    async def upward() -> None:
        """Copy from the client, and once it has finished, give up if the server stays silent.

        A client that has left looks like one that has only closed its sending side, and a server may ignore
        both.
        """
        await _copy(client, server, activity)
        while not (await asyncio.wait([downward], timeout=HALF_CLOSED_SECONDS))[0]:
            if not activity.is_set():
                raise ConnectionResetError
            activity.clear()

    downward = asyncio.create_task(_copy(server, client, activity))
    tasks = downward, asyncio.create_task(upward())
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


async def _copy(source: ByteStream, target: ByteStream, activity: asyncio.Event) -> None:
    """Copy until `source` ends, and pass the end on. Sets `activity` whenever bytes arrive."""
    while True:
        try:
            data = await source.receive(BLOCK)
        except EndOfStream:
            break
        activity.set()
        try:
            await target.send(data)
        except BrokenResourceError:
            return  # the other direction still delivers what the target sent, and then reports the failure
    with suppress(BrokenResourceError):
        await (target.transport_stream if isinstance(target, TLSStream) else target).send_eof()
