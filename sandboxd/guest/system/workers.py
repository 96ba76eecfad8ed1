"""Threads for blocking file work, all started up front: at the pids limit none can be."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Workers:
    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        all_started = threading.Barrier(count)
        for _ in range(count):
            self._pool.submit(all_started.wait)

    async def run(self, function: Callable[..., T], *args: object) -> T:
        """A cancelled caller waits for the work, so it may then close what the work was using."""
        future = asyncio.wrap_future(self._pool.submit(function, *args))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            await asyncio.wait([future])
            raise
