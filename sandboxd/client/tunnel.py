"""TCP connections to a port in a sandbox, carried by a WebSocket."""

from collections.abc import AsyncIterator, Iterator
from typing import Self

from .transport import AsyncTransport, Transport
from .websocket import WebSocketClient, blocks, parse_event

EOF = '{"type": "eof"}'


class _Tunnel(WebSocketClient):
    def __init__(self, transport: Transport | AsyncTransport, path: str, port: int) -> None:
        super().__init__(transport, f"{path}/ports/{int(port)}/connect", f"port {port} of the sandbox")
        self._options["ping_interval"] = None  # a ping would wait behind data that the program has not read
        self._ended = False

    def _handle_message(self, message: str | bytes) -> bytes:
        if isinstance(message, bytes):
            return message
        self._ended = parse_event(message)["type"] == "eof"
        return b""


class Tunnel(_Tunnel):
    """A TCP connection into a sandbox, from `Sandbox.connect`. Iterating over it yields the received data.

    One thread may read while another writes.
    """

    def connect(self) -> Self:
        """Open the connection. `Sandbox.connect` has already done this."""
        from websockets.sync.client import connect

        with self._translate_errors():
            self._socket = connect(self._url, **self._options).__enter__()
        return self

    def read(self) -> bytes:
        """Return the next data, or b"" once the program will send no more."""
        data = b""
        while not data and not self._ended:
            with self._translate_errors():
                data = self._handle_message(self._socket.recv())
        return data

    def write(self, data: str | bytes) -> None:
        with self._translate_errors():
            for block in blocks(data):
                self._socket.send(block)

    def write_eof(self) -> None:
        """Tell the program that nothing more will be written. Reading goes on."""
        with self._translate_errors():
            self._socket.send(EOF)

    def close(self) -> None:
        """Close the connection. Unless both sides have ended their writing, the program sees a reset."""
        self._socket.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTunnel(_Tunnel):
    """A TCP connection into a sandbox, from `AsyncSandbox.connect`. `async for` yields the received data."""

    async def connect(self) -> Self:
        """Open the connection. `AsyncSandbox.connect` has already done this."""
        from websockets.asyncio.client import connect

        with self._translate_errors():
            self._socket = await connect(self._url, **self._options)
        return self

    async def read(self) -> bytes:
        """Return the next data, or b"" once the program will send no more."""
        data = b""
        while not data and not self._ended:
            with self._translate_errors():
                data = self._handle_message(await self._socket.recv())
        return data

    async def write(self, data: str | bytes) -> None:
        with self._translate_errors():
            for block in blocks(data):
                await self._socket.send(block)

    async def write_eof(self) -> None:
        """Tell the program that nothing more will be written. Reading goes on."""
        with self._translate_errors():
            await self._socket.send(EOF)

    async def close(self) -> None:
        """Close the connection. Unless both sides have ended their writing, the program sees a reset."""
        await self._socket.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
