"""Thread pools for blocking work. Each kind of work has its own pool, so a slow kind stalls no other."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Executor(ThreadPoolExecutor):
    """A pool that copies context variables to its threads, so that log lines carry the request's id."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        context = copy_context()
        return super().submit(lambda: context.run(work, *args, **kwargs))


class Threads:
    """A named pool whose work is awaited: `await threads(function, *args)`."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = Executor(count, name)

    async def __call__(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._pool.submit(work, *args, **kwargs))

    async def iterate(self, items: Iterator[T]) -> AsyncGenerator[T, None]:
        while (item := await self(next, items, None)) is not None:
            yield item


class Check(Generic[T]):
    """A repeated blocking call that may hang, as any call on an NFS mount can.

    Callers share the call in progress, so a hang blocks only one thread.
    """

    def __init__(self, name: str, work: Callable[[], T]) -> None:
        self._thread, self._work = Executor(1, name), work
        self._call: asyncio.Future[T] | None = None
        self._began = 0.0

    async def within(self, seconds: float) -> T:
        """Return the call's result, or raise TimeoutError if it has been running for `seconds`."""
        if not self._call or self._call.done():
            self._call, self._began = asyncio.wrap_future(self._thread.submit(self._work)), time.monotonic()
            self._call.add_done_callback(lambda call: call.exception())  # every caller may have left
        async with asyncio.timeout(self._began + seconds - time.monotonic()):
            return await asyncio.shield(self._call)
