"""Non-blocking reads from and writes to a process's pipes."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any


async def readable(fd: int, unless: asyncio.Future[Any] | None = None) -> None:
    """Wait until `fd` is readable, or until the future `unless` is done."""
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


async def read(fd: int) -> bytes:
    """Wait for data and return it. Returns b"" at the end of the file."""
    os.set_blocking(fd, False)
    while True:
        await readable(fd)
        with suppress(BlockingIOError):
            return os.read(fd, 1 << 20)


async def drain(fd: int, on_data: Callable[[bytes], object] = len) -> None:
    """Read a pipe to its end, then close it.

    Its writers would block on a full pipe, and die of a closed one.
    """
    while data := await read(fd):
        on_data(data)
    os.close(fd)


class Input:
    """A command's standard input."""

    def __init__(self, fd: int, initial: bytes, keep_open: bool) -> None:
        os.set_blocking(fd, False)
        self.closed = False
        self.received = 0  # bytes passed to `write`
        self._fd = fd
        self._pending = bytearray(initial)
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
        except OSError:  # the command closed its end
            self.close()
            return
        if self._pending:
            self._drained.clear()
            loop.add_writer(self._fd, self._flush)
        else:
            loop.remove_writer(self._fd)
            self._drained.set()
            if not self._keep_open:
                self.close()
