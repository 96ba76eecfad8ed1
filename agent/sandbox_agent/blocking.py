"""Running a coroutine from blocking code."""

import asyncio
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from .command import KILL_WAIT

T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, and never closed, since a client's connections are tied to their loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandbox-agent", daemon=True).start()
    return loop


def block_on(work: Coroutine[Any, Any, T]) -> T:
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    with _starting:
        future = asyncio.run_coroutine_threadsafe(watched(), _loop(os.getpid()))
    try:
        return future.result()
    finally:
        if future.cancel():  # Ctrl-C: give the run time to kill its commands
            ended.wait(KILL_WAIT + 1)
