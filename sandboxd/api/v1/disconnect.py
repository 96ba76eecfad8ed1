"""Ending a long wait when its client has gone, since a call in flight keeps the sandbox awake."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from starlette.requests import ClientDisconnect

QUICK_SECONDS = 1  # most calls end sooner, and are spared the cost of a task


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """For a request whose body has been read."""
    watching: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        patience.reschedule(0)

    timer = asyncio.get_running_loop().call_later(
        QUICK_SECONDS, lambda: watching.append(asyncio.create_task(watch()))
    )
    try:
        async with asyncio.timeout(None) as patience:
            yield
    except TimeoutError as error:
        if patience.expired():
            raise ClientDisconnect from error
        raise
    finally:
        timer.cancel()
        for task in watching:
            task.cancel()
