"""Bounded threads for blocking work. Each kind of work has its own, so that a slow kind stalls no other."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Executor(ThreadPoolExecutor):
    """Work runs in the context that it came from, so that its log lines have their request's id."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        context = copy_context()
        return super().submit(lambda: context.run(work, *args, **kwargs))


class Threads:
    def __init__(self, name: str, count: int) -> None:
        self._pool = Executor(count, name)

    async def __call__(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._pool.submit(work, *args, **kwargs))

    async def iterate(self, items: Iterator[T]) -> AsyncGenerator[T, None]:
        while (item := await self(next, items, None)) is not None:
            yield item
