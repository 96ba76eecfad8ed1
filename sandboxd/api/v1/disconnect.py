"""Ending a long wait when its client has disconnected, because a call in progress keeps the sandbox awake."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from starlette.requests import ClientDisconnect

QUICK_SECONDS = 1  # most calls end sooner, and so avoid the cost of a task


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the client disconnects. The request's body must have been read already."""
    watching: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    timer = asyncio.get_running_loop().call_later(
        QUICK_SECONDS, lambda: watching.append(asyncio.create_task(watch()))
    )
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError as error:
        if deadline.expired():
            raise ClientDisconnect from error
        raise
    finally:
        timer.cancel()
        for task in watching:
            task.cancel()
