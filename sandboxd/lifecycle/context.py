"""What every part of the lifecycle works with."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..config import Config
from ..db import Database
from ..errors import SandboxdError, UnavailableError
from ..guest.wire import LinkLost
from ..runtimes import Runtime
from ..snapshots.repository import Repository
from .images import ImageTrees
from .session import Session

T = TypeVar("T")
log = logging.getLogger(__name__)


class Context:
    def __init__(self, config: Config, db: Database, runtime: Runtime, repository: Repository) -> None:
        self.config = config
        self.db = db
        self.runtime = runtime
        self.repository = repository
        self.images = ImageTrees(runtime, repository)
        self.sessions: dict[str, Session] = {}
        self.starting: set[str] = set()
        self.captures = asyncio.Semaphore(4)  # each holds some tens of MB
        self.needs_reconciling = asyncio.Event()
        self.not_ready: SandboxdError | None = UnavailableError(
            "not_ready", "sandboxd is starting. The first start builds the default image.", retry_after=2
        )
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    def live(self, name: str) -> Session | None:
        session = self.sessions.get(name)
        return session if session and session.link.is_open else None

    def is_locked(self, name: str) -> bool:
        lock = self._locks.get(name)
        return bool(lock and lock.locked())

    async def exclusively(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` under the lock on a name. It runs to its end even if the caller goes away."""

        async def locked() -> T:
            async with self._locks.setdefault(name, asyncio.Lock()):
                return await work()

        return await asyncio.shield(self._keep(locked()))

    def in_background(self, what: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        async def logged() -> None:
            try:
                await work
            except (SandboxdError, LinkLost) as error:
                log.warning("Could not %s: %s", what, error)
            except Exception:
                log.exception("Could not %s", what)

        return self._keep(logged())

    async def ping_store(self) -> None:
        await self.repository.threads(self.repository.ping)

    async def close(self) -> None:
        """Sandboxes keep running. The next start finishes or undoes what was under way."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self.images.close(), return_exceptions=True)
        for session in self.sessions.values():
            session.link.close()

    def _keep(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
