"""The parts of a running daemon, in one object that the lifecycle's functions are given."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..access import AuditTrail, Tokens
from ..config import Config
from ..db.lease import Kind
from ..errors import SandboxdError, UnavailableError
from ..models import Progress
from ..network.gateway import Gateway
from ..runtimes import Runtime
from ..snapshots.maintenance import ProgressCallback
from ..snapshots.repository import Repository
from ..tasks import TaskSet, shutting_down
from ..threads import Check, Threads
from .built_ins import BuiltIns
from .daemons import Daemons
from .disk import Disks
from .event_feed import EventFeed
from .images import ImageTrees
from .layers import Layers
from .pool import Pool
from .sessions import Sessions
from .tags import Tags
from .turns import Turns

T = TypeVar("T")

STORE_TIMEOUT = 30  # seconds without an answer, after which the store counts as unavailable


class Context:
    def __init__(
        self, config: Config, runtime: Runtime, repository: Repository, gateway: Gateway, daemons: Daemons
    ) -> None:
        self.config = config
        self.runtime = runtime
        self.repository = repository
        self.gateway = gateway
        self.daemons = daemons
        self.db = repository.db
        self.tasks = TaskSet()
        self.tokens = Tokens(self.db)
        self.audit = AuditTrail(self.db, config.audit_max_entries, config.audit_max_age)
        self.images = ImageTrees(runtime, repository, daemons.tag)
        self.pool = Pool(runtime, gateway, config.pool_size, daemons.tag)
        self.layers, self.tags = Layers(), Tags(runtime, self.tasks)
        self.built_ins = BuiltIns(runtime, self.tasks)
        self.events = EventFeed(self.db)
        self.webhooks_changed, self.expiry_changed = asyncio.Event(), asyncio.Event()
        self.disks = Disks(config, repository.store.folder, runtime)
        self.needs_reconciling = asyncio.Event()
        self.sessions = Sessions(config, self.db, gateway, daemons, self.tasks, self.needs_reconciling.set)
        self.turns = Turns(lambda: runtime.starts_at_once)
        self.not_ready: SandboxdError | None = UnavailableError(
            "not_ready", "sandboxd is starting. The first start builds the default image.", retry_after=2
        )
        self.only_session: str | None = None
        """Set in the copy that a call gets if it is bound to a session. See `Caller.bind_to_session`."""
        self._maintenance = Threads("maintenance", 1)
        self._store_check = Check("store-check", repository.ping)

    def check_ready(self) -> None:
        if self.not_ready:
            raise self.not_ready.with_traceback(None)

    async def ping_store(self) -> None:
        """Raise UnavailableError unless the store answers. Call this before a step that cannot be undone."""
        try:
            await self._store_check.within(STORE_TIMEOUT)
        except TimeoutError:
            detail = f"The store {self.repository.store.url} has not answered for {STORE_TIMEOUT} s."
            raise UnavailableError("store_unavailable", detail) from None

    async def maintain(
        self, work: Callable[[Repository, ProgressCallback], T], report: ProgressCallback = lambda _: None
    ) -> T:
        """Run a job on the whole store, one job at a time. If the caller leaves, it ends at its next step."""
        abandoned = False

        def report_or_abort(progress: Progress) -> None:
            if abandoned or self.tasks.closed:
                raise shutting_down()
            report(progress)

        async def locked() -> T:
            async with self.daemons.lock(Kind.MAINTENANCE):
                return await self._maintenance(work, self.repository, report_or_abort)

        try:
            return await self.tasks.run_to_end(locked())
        finally:
            abandoned = True

    async def close(self) -> None:
        """Shut down. Sandboxes keep running, and the next start finishes or undoes what was in progress."""
        self.not_ready = shutting_down()
        await self.tasks.close()
        await self.images.close()
        for session in self.sessions:
            session.link.close(shutting_down())
        for step in (self.gateway.log.flush, self.audit.flush, self.pool.close, self.runtime.close):
            with suppress(SandboxdError):
                await step()
