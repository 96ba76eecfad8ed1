"""Running asyncio tasks that must end when the daemon does."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from .errors import SandboxdError, UnavailableError
from .guest.protocol.wire import LinkLost
from .logs import request_id

T = TypeVar("T")
log = logging.getLogger(__name__)


class TaskSet:
    """Holds running tasks, and cancels them at shutdown. Unlike in a TaskGroup, they fail independently."""

    def __init__(self) -> None:
        self.closed = False
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # its caller may have left
        return task

    async def run_to_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Run work that goes on if the caller is cancelled. If a shutdown ends it, raise `not_ready`."""
        await asyncio.wait([task := self.spawn(work)])
        if task.cancelled():
            raise shutting_down()
        return task.result()

    def background(self, action: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """Spawn work that nobody waits for. A failure is logged as "Could not ACTION"."""

        async def logged() -> None:
            request_id.set(None)
            try:
                await work
            except (SandboxdError, LinkLost) as error:
                log.warning("Could not %s: %s", action, error)
            except Exception:
                log.exception("Could not %s", action)

        return self.spawn(logged())

    async def close(self) -> None:
        self.closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set, or the time has passed."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them to end, ignoring their errors."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def shutting_down() -> SandboxdError:
    return UnavailableError("not_ready", "sandboxd is shutting down. Sandboxes keep running.", retry_after=2)
