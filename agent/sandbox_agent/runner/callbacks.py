"""Calls the caller's hooks and event listener, and remembers which exceptions came from them."""

import asyncio
import copy
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from sandboxd import AsyncSandbox, Client, Sandbox

from ..blocking import invoke
from ..context import RunContext
from ..events import Emit, Event

T = TypeVar("T")


class _EitherHandle:
    """A blocking handle in a thread, and an async one on an event loop.

    A plain function can return a coroutine, so the kind that it needs is known only when the handle is used.
    """

    def __init__(self, on_loop: AsyncSandbox, in_thread: Sandbox) -> None:
        self._on_loop, self._in_thread = on_loop, in_thread

    def __getattribute__(self, name: str) -> object:  # also of `__class__`, which `isinstance` reads
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return getattr(object.__getattribute__(self, "_in_thread"), name)
        return getattr(object.__getattribute__(self, "_on_loop"), name)


class Callbacks:
    """The caller's code, shared by a run and its subagents.

    Its exceptions must be raised to the caller, and never be mistaken for a failure of the run itself.
    """

    def __init__(self, on_event: Emit | None, clients: AsyncExitStack) -> None:
        self._on_event = on_event
        self._raised: list[BaseException] = []
        self._clients = clients
        self._blocking_handles: dict[str, Sandbox] = {}

    @asynccontextmanager
    async def context_for(
        self, function: Callable[..., object], context: RunContext
    ) -> AsyncIterator[RunContext]:
        """Give a blocking function a handle that blocks. The calls of an async handle would do nothing."""
        if inspect.iscoroutinefunction(function) or not isinstance(sandbox := context.sandbox, AsyncSandbox):
            yield context
            return
        if sandbox.name not in self._blocking_handles:
            client = self._clients.enter_context(Client.of(sandbox))
            self._blocking_handles[sandbox.name] = await invoke(client.sandbox, sandbox.name, create=False)
        lent = copy.copy(context)
        vars(lent)["sandbox"] = _EitherHandle(sandbox, self._blocking_handles[sandbox.name])
        before = dict(vars(lent))
        try:
            yield lent
        finally:  # keep what the function has stored in the context
            changed = vars(lent).items()
            vars(context).update({key: new for key, new in changed if before.get(key, before) is not new})

    def raised(self, error: BaseException) -> bool:
        """Return whether `error` came from the caller's code."""
        return any(error is known for known in self._raised)

    async def call(self, hook: Callable[..., T | Awaitable[T]], /, *args: object) -> T:
        """Call a hook, whose last argument is the context."""
        *others, context = args
        assert isinstance(context, RunContext)
        async with self.context_for(hook, context) as lent:
            try:
                return await invoke(hook, *others, lent)
            except Exception as error:
                self._raised.append(error)
                raise

    def emit(self, event: Event) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except (Exception, SystemExit) as error:
            if not self._raised:  # otherwise the run is already ending, and must be able to store its end
                self._raised.append(error)
                raise
