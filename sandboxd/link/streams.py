"""Adapts a tunnelled connection to an anyio byte stream, so that TLS and HTTP can run on it."""

import asyncio
from contextlib import suppress

from anyio import BrokenResourceError, EndOfStream
from anyio.abc import ByteStream

from ..guest.protocol.tunnel import TUNNEL_BLOCK
from ..guest.protocol.wire import Channel, LinkLost, Refusal

LINGER_SECONDS = 600  # how long to wait for a stalled reader to take the last bytes


class ChannelStream(ByteStream):
    def __init__(self, channel: Channel, first: bytes = b"") -> None:
        """`first` has any bytes that arrived before the channel was opened."""
        self._channel, self._first = channel, first
        self._ended = False

    async def receive(self, max_bytes: int = 0) -> bytes:
        """Return the next message whole, ignoring `max_bytes`."""
        if first := self._first:
            self._first = b""
            return first
        try:
            if not self._ended and (data := await self._channel.receive()):
                return data
        except (Refusal, LinkLost) as error:
            raise BrokenResourceError(str(error)) from error
        self._ended = True
        raise EndOfStream

    async def send(self, item: bytes) -> None:
        for start in range(0, len(item), TUNNEL_BLOCK):
            await self._send(item[start : start + TUNNEL_BLOCK])

    async def send_eof(self) -> None:
        await self._send(b"")

    async def aclose(self) -> None:
        """Wait until the guest has passed on all that was sent. Without this, it resets the connection."""
        self._channel.end()
        with suppress(Refusal, LinkLost, TimeoutError):
            await asyncio.wait_for(self._channel.result(), LINGER_SECONDS)

    async def _send(self, message: bytes) -> None:
        try:
            await self._channel.send(message)
        except (Refusal, LinkLost) as error:
            raise BrokenResourceError(str(error)) from error
        if self._channel.answered:
            raise BrokenResourceError("the connection was closed")
