"""Lets one test drive both the sync and the async SDK, and records which of their methods were called."""

import asyncio
import functools
import inspect
import threading
import time

CALLED = set()

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def finish(value):
    """Wait for an awaitable, and wrap the SDK's objects so that their methods block too."""
    if inspect.isawaitable(value):

        async def wait(awaitable=value):
            return await awaitable

        value = asyncio.run_coroutine_threadsafe(wait(), _loop).result()
    if inspect.isasyncgen(value):

        async def collect(items=value):
            return [item async for item in items]

        return finish(collect())
    if type(value) is tuple:
        return tuple(map(finish, value))
    if isinstance(value, list):
        return list(map(finish, value))
    module = type(value).__module__
    is_handle = module.startswith(("e2b", "vercel")) and any(
        part in module for part in ("sync", ".user", "reader")
    )
    return Blocking(value) if is_handle else value


class Blocking:
    def __init__(self, target):
        self.target = target
        self.kind = target if isinstance(target, type) else type(target)
        self.is_async = "async" in self.kind.__module__

    def __getattr__(self, name):
        if not callable(member := getattr(self.target, name)):
            return finish(member)

        @functools.wraps(member)
        def call(*arguments, **options):
            CALLED.add((self.kind, name))
            return finish(member(*arguments, **options))

        return call


def uncalled(kind):
    """The public methods of one of the SDK's classes that no test has called."""
    methods = {name for name in dir(kind) if name[0] != "_" and callable(getattr(kind, name))}
    return methods - {name for called, name in CALLED if called is kind}


def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
