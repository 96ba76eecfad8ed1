"""Non-blocking pipes to a command."""

import asyncio
import os
from contextlib import suppress
from typing import Any


async def readable(fd: int, unless: asyncio.Future[Any] | None = None) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()

    def wake(_: object = None) -> None:
        ready.set()

    loop.add_reader(fd, wake)
    if unless:
        unless.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
        if unless:
            unless.remove_done_callback(wake)


async def discard(fd: int) -> None:
    """Background processes would block on a full pipe, and die of a closed one."""
    while True:
        with suppress(BlockingIOError):
            if not os.read(fd, 1 << 16):
                return os.close(fd)
        await readable(fd)


class Input:
    """A command's standard input."""

    def __init__(self, fd: int, first: bytes, keep_open: bool) -> None:
        os.set_blocking(fd, False)
        self.closed = False
        self.received = 0  # through `write`
        self._fd = fd
        self._pending = bytearray(first)
        self._keep_open = keep_open
        self._drained = asyncio.Event()
        self._flush()

    async def write(self, data: bytes) -> None:
        if not self.closed:
            self.received += len(data)
            self._pending += data
            self._flush()
            await self._drained.wait()

    def end(self) -> None:
        """Close once all that is pending has been written."""
        self._keep_open = False
        if not self._pending:
            self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().remove_writer(self._fd)
            os.close(self._fd)
            self._pending.clear()
            self._drained.set()

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            with suppress(BlockingIOError):
                del self._pending[: os.write(self._fd, self._pending)]
        except BrokenPipeError:
            return self.close()
        if self._pending:
            self._drained.clear()
            return loop.add_writer(self._fd, self._flush)
        loop.remove_writer(self._fd)
        self._drained.set()
        return None if self._keep_open else self.close()
