"""A connection that the guest carries, as a stream that TLS and HTTP can run on."""

import asyncio
from contextlib import suppress

from anyio import BrokenResourceError, EndOfStream
from anyio.abc import ByteStream

from ..guest.protocol.tunnel import TUNNEL_BLOCK
from ..guest.protocol.wire import Channel, LinkLost, Refusal

LINGER_SECONDS = 600  # for a reader that has stalled with the last bytes on their way


class ChannelStream(ByteStream):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._ended = False

    async def receive(self, max_bytes: int = 0) -> bytes:
        """One message, whatever `max_bytes`."""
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
        """Waits until the guest has passed on all that was sent. Without this, it resets the connection."""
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
