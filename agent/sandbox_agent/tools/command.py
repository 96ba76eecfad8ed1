"""Follows one command to its end, reconnecting if needed, and kills it if the run is cancelled."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from sandboxd import (
    AsyncSandbox,
    AtCapacityError,
    CommandInfo,
    ConflictError,
    ConnectionFailedError,
    ExecResult,
    ExitEvent,
    OutputEvent,
    SandboxdError,
    StartEvent,
    UnauthorizedError,
    UnavailableError,
)

from ..runner.turn import is_detaching

REJOIN_DELAYS = (0.5, 1, 2, 4, 8, 15, 30)  # long enough for a daemon to restart
KILL_TIMEOUT = 10
POLL_INTERVAL = 0.25
MAX_OUTPUT = 16 << 20
UNREACHABLE = (ConnectionFailedError, UnauthorizedError, UnavailableError, AtCapacityError)

CommandResult = ExecResult | CommandInfo


class Command:
    """A command in the sandbox. Its id makes reconnecting safe, because the sandbox runs each id once.

    If `join_only` is true, the command is only rejoined, and NotFoundError is raised if the sandbox does not
    know the id. `serve` is given the command's pid, and runs beside it.
    """

    def __init__(
        self,
        sandbox: AsyncSandbox,
        id: str,
        on_output: Callable[[str], None],
        serve: Callable[[int], Awaitable[None]],
        join_only: bool,
    ) -> None:
        self._sandbox = sandbox
        self._id = id
        self._on_output = on_output
        self._serve = serve
        self._join_only = join_only
        self._pid: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def run(self, text: str, shell: str, timeout: float) -> CommandResult:
        follower = asyncio.create_task(self._follow(text, shell, timeout))
        server = asyncio.create_task(self._serve_once_started())
        try:
            await asyncio.wait([follower, server], return_when=asyncio.FIRST_COMPLETED)
            if server.done():  # a hook has raised
                await self._kill(follower)
                server.result()
            return await follower
        except asyncio.CancelledError:
            if not is_detaching():
                await self._kill(follower)  # the daemon does not end a command when its client disconnects
            raise
        finally:
            follower.cancel()
            server.cancel()
            await asyncio.gather(follower, server, return_exceptions=True)

    async def _serve_once_started(self) -> None:
        await self._serve(await self._pid)

    async def _follow(self, text: str, shell: str, timeout: float) -> CommandResult:
        for delay in REJOIN_DELAYS:
            with suppress(ConnectionFailedError, UnavailableError):
                return await self._attach(text, shell, timeout)
            await asyncio.sleep(delay)
        return await self._attach(text, shell, timeout)

    async def _attach(self, text: str, shell: str, timeout: float) -> CommandResult:
        if self._join_only:  # raises if the sandbox has forgotten the id, and so would run the command again
            await self._sandbox.command(self._id)
        try:
            return await self._stream(text, shell, timeout)
        except ConflictError as error:
            if error.code != "id_conflict":
                raise
        # An earlier run started it with another shell, so it can only be polled, not joined.
        while (info := await self._sandbox.command(self._id)).state == "running":
            await asyncio.sleep(POLL_INTERVAL)
        return info

    async def _stream(self, text: str, shell: str, timeout: float) -> ExecResult:
        stream = self._sandbox.stream(text, id=self._id, shell=shell, timeout=timeout, max_output=MAX_OUTPUT)
        async with aclosing(stream) as events:
            async for event in events:
                self._join_only = True
                if isinstance(event, StartEvent) and event.pid and not self._pid.done():
                    self._pid.set_result(event.pid)
                elif isinstance(event, OutputEvent):
                    self._on_output(event.data)
                elif isinstance(event, ExitEvent):
                    result = event
        return result  # always set: the client raises if a stream ends without an exit event

    async def _kill(self, follower: asyncio.Task[CommandResult]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(KILL_TIMEOUT):
                while not follower.done():
                    with suppress(SandboxdError):  # the request to start the command may still be in flight
                        await self._sandbox.signal(self._id, "SIGKILL")
                    await asyncio.wait([follower], timeout=0.2)
