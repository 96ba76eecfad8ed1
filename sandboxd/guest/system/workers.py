"""A thread pool for blocking file work. All threads start up front, since none can at the pids limit."""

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
        """Call `function` in a thread.

        A cancelled caller still waits for the function, so it may then safely close what the function was
        using.
        """
        future = asyncio.wrap_future(self._pool.submit(function, *args))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            await asyncio.wait([future])
            raise
