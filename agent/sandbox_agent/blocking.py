"""Crossing between blocking code and coroutines, both ways."""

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
    """One for each process, and never closed, since a client's connections are tied to their loop."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # its task has it too, and hands it to the caller
                loop.run_forever()

    threading.Thread(target=serve, name=THREAD_NAME, daemon=True).start()
    return loop


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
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
    """Call the user's function. A blocking one gets a thread of its own, since a few would fill a pool."""
    if inspect.iscoroutinefunction(function):
        return cast(T, await function(*args, **kwargs))
    future: Future[T | Awaitable[T]] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except StopIteration as error:  # a future cannot carry it
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    result = await asyncio.wrap_future(future)
    return cast(T, await result if inspect.isawaitable(result) else result)
