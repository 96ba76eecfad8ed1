"""WebSocket connections to a terminal in a sandbox."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Self

from .transport import AsyncTransport, Transport
from .websocket import WebSocketClient, blocks, parse_event


class _Terminal(WebSocketClient):
    def __init__(self, transport: Transport | AsyncTransport, path: str, offset: int) -> None:
        super().__init__(transport, f"{path}/attach?offset={offset}", "the terminal")
        self.offset = offset
        """The offset of the next byte of output. Pass it to `attach` to continue from there."""
        self.exit_code: int | None = None
        """The program's exit code, or None until it has ended."""

    def _handle_message(self, message: str | bytes) -> bytes:
        """Return the output in a binary message. A text message is an event, and has no output."""
        if isinstance(message, bytes):
            self.offset += len(message)
            return message
        event = parse_event(message)
        if event["type"] == "skipped":
            self.offset += event["bytes"]
        elif event["type"] == "exit":
            self.exit_code = event["exit_code"]
        return b""


class Terminal(_Terminal):
    """A connection to a terminal, from `Sandbox.attach`. Iterating over it yields the output.

    One thread may read while another writes.
    """

    def connect(self) -> Self:
        """Open the connection. `attach` has already done this."""
        from websockets.sync.client import connect

        with self._translate_errors():
            self._socket = connect(self._url, **self._options).__enter__()
        return self

    def read(self, timeout: float | None = None) -> bytes:
        """Return the next output, or b"" once the program has ended.

        Raises TimeoutError if no output arrives within `timeout` seconds.
        """
        data = b""
        while not data and self.exit_code is None:
            with self._translate_errors():
                try:
                    data = self._handle_message(self._socket.recv(timeout))
                except TimeoutError:
                    break
        if not data and self.exit_code is None:
            raise TimeoutError("The terminal had no output.")
        return data

    def write(self, keys: str | bytes) -> None:
        """Send input to the terminal, as if it were typed."""
        with self._translate_errors():
            for block in blocks(keys):
                self._socket.send(block)

    def resize(self, cols: int, rows: int) -> None:
        with self._translate_errors():
            self._socket.send(_resize_message(cols, rows))

    def close(self) -> None:
        """Detach. The terminal keeps running, and can be attached again."""
        self._socket.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTerminal(_Terminal):
    """A connection to a terminal, from `AsyncSandbox.attach`. `async for` yields the output."""

    async def connect(self) -> Self:
        """Open the connection. `attach` has already done this."""
        from websockets.asyncio.client import connect

        with self._translate_errors():
            self._socket = await connect(self._url, **self._options)
        return self

    async def read(self) -> bytes:
        """Return the next output, or b"" once the program has ended."""
        data = b""
        while not data and self.exit_code is None:
            with self._translate_errors():
                data = self._handle_message(await self._socket.recv())
        return data

    async def write(self, keys: str | bytes) -> None:
        """Send input to the terminal, as if it were typed."""
        with self._translate_errors():
            for block in blocks(keys):
                await self._socket.send(block)

    async def resize(self, cols: int, rows: int) -> None:
        with self._translate_errors():
            await self._socket.send(_resize_message(cols, rows))

    async def close(self) -> None:
        """Detach. The terminal keeps running, and can be attached again."""
        await self._socket.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _resize_message(cols: int, rows: int) -> str:
    return json.dumps({"type": "resize", "cols": cols, "rows": rows})
