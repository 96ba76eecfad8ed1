"""Calls the caller's hooks and event listener, and remembers which exceptions came from them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..blocking import invoke
from ..events import Emit, Event

T = TypeVar("T")


class Callbacks:
    """The caller's code, shared by a run and its subagents.

    Its exceptions must be raised to the caller, and never be mistaken for a failure of the run itself.
    """

    def __init__(self, on_event: Emit | None) -> None:
        self._on_event = on_event
        self._raised: list[BaseException] = []

    def raised(self, error: BaseException) -> bool:
        """Return whether `error` came from the caller's code."""
        return any(error is known for known in self._raised)

    async def call(self, hook: Callable[..., T | Awaitable[T]], /, *args: object) -> T:
        try:
            return await invoke(hook, *args)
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
