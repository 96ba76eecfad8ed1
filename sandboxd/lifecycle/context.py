"""What every part of the lifecycle works with."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..access import AuditTrail, Tokens
from ..config import Config
from ..db import Database, sandboxes
from ..db.lease import Kind
from ..errors import CommandInterruptedError, SandboxdError, UnavailableError
from ..guest.protocol.wire import LinkLost
from ..logs import request_id
from ..models import Progress
from ..network.gateway import Gateway
from ..runtimes import Runtime
from ..snapshots.maintenance import Report
from ..snapshots.repository import Repository
from ..threads import Check, Threads
from .daemons import Peers
from .disk import Disks
from .images import ImageTrees
from .pool import Pool
from .sessions import Session

T = TypeVar("T")
log = logging.getLogger(__name__)

STORE_TIMEOUT = 30  # seconds of silence after which the store counts as absent


class Context:
    def __init__(
        self, config: Config, db: Database, runtime: Runtime, repository: Repository, gateway: Gateway
    ) -> None:
        self.gateway = gateway
        self.config = config
        self.db = db
        self.runtime = runtime
        self.repository = repository
        self.tokens = Tokens(db)
        self.audit = AuditTrail(db, config.audit_max_entries, config.audit_max_age)
        self.peers = Peers(db.lease)
        self.images = ImageTrees(runtime, repository, self.peers.mark)
        self.pool = Pool(runtime, gateway, config.pool_size, self.peers.mark)
        self.disks = Disks(config, repository.store.folder, runtime)
        self.sessions: dict[str, Session] = {}
        self.starting: set[str] = set()
        self.captures = asyncio.Semaphore(4)  # each holds some tens of MB
        self.changing_caller = asyncio.Lock()
        self.needs_reconciling = asyncio.Event()
        self.not_ready: SandboxdError | None = UnavailableError(
            "not_ready", "sandboxd is starting. The first start builds the default image.", retry_after=2
        )
        self._closed = False
        self._maintenance = Threads("maintenance", 1)
        self._store_check = Check("store-check", repository.ping)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    def live(self, name: str) -> Session | None:
        session = self.sessions.get(name)
        return session if session and session.link.is_open else None

    def ready(self, name: str) -> Session | None:
        """A live session that callers may use."""
        session = self.live(name)
        return session if session and session.set_up and not session.withheld else None

    def is_full(self) -> bool:
        """Whether this daemon is at its cap on running sandboxes."""
        kept = {session.name for session in self.sessions.values() if session.keeps}
        return len(kept | self.starting) >= self.config.max_running

    def release(self, name: str, *, deleted: bool = False) -> None:
        """Let go of its session. Calls in flight try again, unless it is `deleted`."""
        if session := self.sessions.pop(name, None):
            detail = "The call was cut off: the sandbox was deleted."
            session.link.close(CommandInterruptedError("interrupted", detail) if deleted else None)

    async def catch_up(self, name: str) -> None:
        """With what another daemon has done to a sandbox that we have a link to."""
        if not (session := self.sessions.get(name)):
            return
        session.caller = None
        row = await self.db(sandboxes.find, name)
        if self.sessions.get(name) is not session:
            return
        if not row or row.session_id != session.id:
            self.release(name, deleted=not row or row.id != session.sandbox_id)
        elif row.generation > session.generation:
            self.gateway.previews.revoke(row.id, session.ports, row.ports)
            if row.settings != session.settings.model_dump():
                session.leave_until = 0
            session.follow(row)

    def is_locked(self, name: str) -> bool:
        lock = self._locks.get(name)
        return bool(lock and lock.locked())

    async def exclusively(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` under the lock on a name. It runs to its end even if the caller goes away."""

        async def locked() -> T:
            async with self._locks.setdefault(name, asyncio.Lock()), self.peers.lock(Kind.NAME, name):
                if self.peers.lease:
                    await self.catch_up(name)
                try:
                    return await work()
                finally:
                    if session := self.sessions.get(name):
                        session.withheld = False

        if self._closed:
            raise _shutting_down()
        await asyncio.wait([task := self.keep(locked())])
        if task.cancelled():
            raise _shutting_down()
        return task.result()

    def in_background(self, what: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        async def logged() -> None:
            request_id.set(None)  # a request may have begun it, but does not wait for it
            try:
                await work
            except (SandboxdError, LinkLost) as error:
                log.warning("Could not %s: %s", what, error)
            except Exception:
                log.exception("Could not %s", what)

        return self.keep(logged())

    async def maintain(self, work: Callable[[Repository, Report], T], report: Report) -> T:
        """Work on the whole store, one at a time. It ends at its next step if the caller goes away."""
        abandoned = False

        def checked(progress: Progress) -> None:
            if abandoned or self._closed:
                raise _shutting_down()
            report(progress)

        async def alone() -> T:
            async with self.peers.lock(Kind.MAINTENANCE):
                return await self._maintenance(work, self.repository, checked)

        try:
            return await asyncio.shield(self.keep(alone()))
        finally:
            abandoned = True

    async def ping_store(self) -> None:
        try:
            await self._store_check.within(STORE_TIMEOUT)
        except TimeoutError:
            detail = f"The store {self.repository.store.url} has not answered for {STORE_TIMEOUT} s."
            raise UnavailableError("store_unavailable", detail) from None

    async def close(self) -> None:
        """Sandboxes keep running. The next start finishes or undoes what was under way."""
        self._closed, self.not_ready = True, _shutting_down()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self.images.close(), return_exceptions=True)
        for session in self.sessions.values():
            session.link.close(_shutting_down())
        with suppress(SandboxdError):
            await self.gateway.log.store()
        with suppress(SandboxdError):
            await self.audit.store()
        with suppress(SandboxdError):
            await self.pool.close()

    def keep(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the daemon."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # its caller may have left
        return task


def _shutting_down() -> SandboxdError:
    return UnavailableError("not_ready", "sandboxd is shutting down. Sandboxes keep running.", retry_after=2)
