"""Calls the caller's hooks and event listener, and remembers which exceptions came from them."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

from sandboxd import AsyncSandbox, Client, Sandbox

from ..blocking import invoke
from ..context import RunContext
from ..events import Emit, Event

T = TypeVar("T")


class Callbacks:
    """The caller's code, shared by a run and its subagents.

    Its exceptions must be raised to the caller, and never be mistaken for a failure of the run itself.
    """

    def __init__(self, on_event: Emit | None, clients: AsyncExitStack) -> None:
        self._on_event = on_event
        self._raised: list[BaseException] = []
        self._clients = clients
        self._blocking_handles: dict[str, Sandbox] = {}

    async def context_for(self, function: Callable[..., object], context: RunContext) -> RunContext:
        """Give a blocking function a blocking handle. With an async one, its calls would do nothing."""
        is_async = any(
            inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
            for each in (function, inspect.unwrap(function), type(function).__call__)
        )
        if is_async or not isinstance(sandbox := context.sandbox, AsyncSandbox):
            return context
        if sandbox.name not in self._blocking_handles:
            client = self._clients.enter_context(Client.of(sandbox))
            self._blocking_handles[sandbox.name] = await invoke(client.sandbox, sandbox.name, create=False)
        context = copy.copy(context)
        object.__setattr__(context, "sandbox", self._blocking_handles[sandbox.name])
        return context

    def raised(self, error: BaseException) -> bool:
        """Return whether `error` came from the caller's code."""
        return any(error is known for known in self._raised)

    async def call(self, hook: Callable[..., T | Awaitable[T]], /, *args: object) -> T:
        """Call a hook, whose last argument is the context."""
        *others, context = args
        assert isinstance(context, RunContext)
        context = await self.context_for(hook, context)
        try:
            return await invoke(hook, *others, context)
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
