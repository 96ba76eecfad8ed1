"""Following one command to its end: across a lost connection, and killing it if the run is cancelled."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any

from sandboxd import (
    AsyncSandbox,
    ConnectionFailedError,
    ExecEvent,
    ExecResult,
    ExitEvent,
    OutputEvent,
    Sandbox,
    SandboxdError,
    UnavailableError,
)

REJOIN_DELAYS = (0.5, 1, 2, 4, 8)  # long enough for a daemon to restart
KILL_WAIT = 10


class Command:
    def __init__(self, sandbox: Sandbox | AsyncSandbox, id: str, show: Callable[[str], None]) -> None:
        self._sandbox = sandbox
        self._id = id
        self._show = show
        self._started = False

    async def run(self, text: str, shell: str, timeout: float, max_output: int) -> ExecResult:
        options = {"id": self._id, "shell": shell, "timeout": timeout, "max_output": max_output}
        following = asyncio.create_task(self._follow(text, options))
        try:
            return await asyncio.shield(following)
        except asyncio.CancelledError:
            await self._kill(following)  # to the daemon, a caller that leaves is no reason to end it
            raise
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)

    async def _follow(self, text: str, options: dict[str, Any]) -> ExecResult:
        for delay in REJOIN_DELAYS:
            with suppress(ConnectionFailedError, UnavailableError):
                return await self._attach(text, options)
            await asyncio.sleep(delay)
        return await self._attach(text, options)

    async def _attach(self, text: str, options: dict[str, Any]) -> ExecResult:
        if self._started:  # a sandbox that has lost the id would take the command for a new one
            await self._ask("command")
        stream = self._sandbox.stream(text, **options)
        async with aclosing(_in_thread(stream) if isinstance(stream, Generator) else stream) as events:
            async for event in events:
                self._started = True
                if isinstance(event, OutputEvent):
                    self._show(event.data)
                elif isinstance(event, ExitEvent):
                    result = event
        return result  # the client raises if a stream ends without one

    async def _kill(self, following: asyncio.Task[ExecResult]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(KILL_WAIT):
                while not following.done():
                    with suppress(SandboxdError):  # the request to start it may still be on its way
                        await self._ask("signal", "SIGKILL")
                    await asyncio.wait([following], timeout=0.2)

    async def _ask(self, method: str, *arguments: str) -> None:
        call = getattr(self._sandbox, method)
        if isinstance(self._sandbox, AsyncSandbox):
            await call(self._id, *arguments)
        else:
            await asyncio.to_thread(call, self._id, *arguments)


async def _in_thread(events: Generator[ExecEvent, None, None]) -> AsyncGenerator[ExecEvent, None]:
    thread = ThreadPoolExecutor(1)  # its own: a few long commands would fill asyncio's shared pool
    try:
        while event := await asyncio.wrap_future(thread.submit(next, events, None)):
            yield event
    finally:
        thread.submit(events.close)
        thread.shutdown(wait=False)
