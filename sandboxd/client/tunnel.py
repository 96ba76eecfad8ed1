"""Connections to a port or an sshd in a sandbox, carried by a WebSocket."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Self

from .transport import AsyncTransport, Transport
from .websocket import WebSocketClient, blocks, parse_event

EOF = '{"type": "eof"}'


class AsyncTunnel(WebSocketClient):
    """A TCP connection into a sandbox, from `AsyncSandbox.connect`. `async for` yields the received data."""

    def __init__(self, transport: Transport | AsyncTransport, path: str, peer: str) -> None:
        super().__init__(transport, path, peer)
        self._read_eof = self._wrote_eof = False

    async def connect(self) -> Self:
        """Open the connection. `AsyncSandbox.connect` has already done this."""
        from websockets.asyncio.client import connect

        with self._translate_errors():  # no pings: they would wait behind data that the program has not read
            self._socket = await connect(self._url, ping_interval=None, **self._options)
        return self

    async def read(self) -> bytes:
        """Return the next data, or b"" once the program will send no more."""
        while not self._read_eof:
            with self._translate_errors():
                message = await self._socket.recv()
            if isinstance(message, str):
                self._read_eof = parse_event(message)["type"] == "eof"
            elif message:
                return message
        return b""

    async def write(self, data: str | bytes) -> None:
        with self._translate_errors():
            for block in blocks(data):
                await self._socket.send(block)

    async def write_eof(self) -> None:
        """Tell the program that nothing more will be written. Reading goes on."""
        with self._translate_errors():
            await self._socket.send(EOF)
        self._wrote_eof = True

    async def close(self) -> None:
        """Close the connection.

        If both sides have ended their writing, this waits until the sandbox has taken all that was written.
        Otherwise the program sees a reset.
        """
        if self._read_eof and self._wrote_eof:
            with self._translate_errors():
                async for message in self._socket:
                    if isinstance(message, str):
                        parse_event(message)
        await self._socket.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Tunnel:
    """A TCP connection into a sandbox, from `Sandbox.connect`. Iterating over it yields the received data.

    One thread may read while another writes. It runs an `AsyncTunnel` on a thread of its own, because a
    blocking WebSocket cannot read while a write is blocked.
    """

    def __init__(self, transport: Transport, path: str, peer: str) -> None:
        from anyio.from_thread import start_blocking_portal

        self._tunnel = AsyncTunnel(transport, path, peer)
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            self._portal.call(self._tunnel.connect)
            stack.callback(self._portal.call, self._tunnel.close)
            self._cleanup = stack.pop_all()

    def read(self) -> bytes:
        """Return the next data, or b"" once the program will send no more."""
        return self._portal.call(self._tunnel.read)

    def write(self, data: str | bytes) -> None:
        self._portal.call(self._tunnel.write, data)

    def write_eof(self) -> None:
        """Tell the program that nothing more will be written. Reading goes on."""
        self._portal.call(self._tunnel.write_eof)

    def close(self) -> None:
        """Close the connection, as `AsyncTunnel.close` does."""
        self._cleanup.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
