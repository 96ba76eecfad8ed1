"""Background tasks, and threads for blocking file work."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class TaskSet(set[asyncio.Task[Any]]):
    def start(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run the coroutine as a task, which is in the set until it is done.

        asyncio holds tasks only weakly, so a background task needs this reference.
        """
        task = asyncio.create_task(coroutine)
        self.add(task)
        task.add_done_callback(self.discard)
        return task


class Workers:
    def __init__(self, count: int) -> None:
        """Start all the threads now, since none can be started at the pids limit."""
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
