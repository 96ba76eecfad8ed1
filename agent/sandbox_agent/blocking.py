"""Runs coroutines from blocking code, and blocking functions from coroutines."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar, cast

from .errors import AgentError

T = TypeVar("T")

CLEANUP_TIMEOUT = 30
THREAD_NAME = "sandbox-agent"

_loop_lock = threading.Lock()


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Return this process's event loop for blocking calls, which runs in a thread of its own.

    `pid` is only the cache's key, so that a forked process gets a new loop. The loop is never closed, because
    a client's connections are tied to their loop.
    """
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # the task passes these on to its caller
                loop.run_forever()

    threading.Thread(target=serve, name=THREAD_NAME, daemon=True).start()
    return loop


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop, and wait for its result."""
    if threading.current_thread().name == THREAD_NAME:
        coroutine.close()
        raise AgentError("A blocking call here would wait for itself. In a coroutine, await `run` or `undo`.")
    ended = threading.Event()

    async def run_and_signal() -> T:
        try:
            return await coroutine
        finally:
            ended.set()

    with _loop_lock:
        future = asyncio.run_coroutine_threadsafe(run_and_signal(), _background_loop(os.getpid()))
    try:
        return future.result()
    finally:
        if future.cancel():  # Ctrl-C: give the run time to kill its commands
            ended.wait(CLEANUP_TIMEOUT)


async def invoke(function: Callable[..., T | Awaitable[T]], /, *args: object, **kwargs: object) -> T:
    """Call a function that may be blocking or a coroutine function, and return its result.

    A blocking function gets a thread of its own, because a few slow ones would fill a pool.
    """
    if inspect.iscoroutinefunction(function):
        return cast(T, await function(*args, **kwargs))
    future: Future[T | Awaitable[T]] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except StopIteration as error:  # a future cannot hold StopIteration
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    result = await asyncio.wrap_future(future)
    return cast(T, await result if inspect.isawaitable(result) else result)
