"""Coordination with the other daemons that share the database.

The rest of the daemon uses `Daemons`, and so runs the same code whether it is alone or one of several.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from ..db.lease import Kind, Lease, LeaseLostError, key_of
from ..snapshots.repository import Repository
from ..snapshots.shared_gc_barrier import SharedGcBarrier
from ..tasks import cancel_and_wait
from ..threads import Threads

OnChange = Callable[[str | None], None]


class Daemons:
    """The interface, and its implementation for a single daemon, which has nothing to coordinate."""

    id: int | None = None
    """This daemon's id, as a sandbox's `owner` column has it."""
    tag = ""
    """Text in the names of the containers that this daemon makes for its own use."""
    has_peers = False
    """Whether other daemons may change our sandboxes and their containers."""

    async def start(self) -> None:
        """Called once, before this daemon uses the store."""

    async def join(self, host_id: str) -> None:
        """Refuse to go on unless all daemons have the same `host_id`, and so see the same containers."""

    async def run(self, on_change: OnChange) -> None:
        """Renew our lease, and report each sandbox that another daemon changed, or None for all of them."""

    @asynccontextmanager
    async def lock(self, kind: Kind, name: str = "") -> AsyncIterator[None]:
        """Lock out other daemons, but not this daemon's own tasks. Unlocking a name announces it."""
        yield

    async def announce(self, name: str) -> None:
        """Tell the other daemons that a sandbox has changed."""

    async def others(self) -> set[int]:
        """Return the ids of the other live daemons."""
        return set()

    async def is_leader(self) -> bool:
        """Whether this daemon delivers webhooks and prunes events. Two daemons may briefly both do so."""
        return all((self.id or 0) < other for other in await self.others())

    async def locked_names(self) -> set[int]:
        """Return the `key_of` each name that a daemon has locked with `lock`."""
        return set()

    def lost_lease(self) -> bool:
        """Whether the others take this daemon for dead. This blocks, so call it from a thread."""
        return False


class SeveralDaemons(Daemons):
    """Coordinates through PostgreSQL's advisory locks and notifications."""

    has_peers = True

    def __init__(self, lease: Lease, gc_barrier: SharedGcBarrier) -> None:
        self.id, self.tag = lease.key, lease.tag
        self._lease, self._gc_barrier = lease, gc_barrier
        self._threads = Threads("lease", 2)

    async def start(self) -> None:
        await self._threads(self._gc_barrier.rotate_lock)

    async def join(self, host_id: str) -> None:
        await self._threads(self._lease.join, host_id)

    async def run(self, on_change: OnChange) -> None:
        async def renew() -> None:
            while True:  # on the event loop, so that a daemon whose loop hangs loses its lease
                await asyncio.sleep(self._lease.seconds / 10)
                await self._threads(self._lease.renew)  # during a long job, the next call makes no query
                await self._threads(self._gc_barrier.rotate_lock)

        async def listen() -> None:
            async for name in self._lease.announcements():
                on_change(name)

        tasks = asyncio.create_task(renew()), asyncio.create_task(listen())
        try:
            await asyncio.gather(*tasks)
        finally:
            await cancel_and_wait(*tasks)

    @asynccontextmanager
    async def lock(self, kind: Kind, name: str = "") -> AsyncIterator[None]:
        def try_lock() -> asyncio.Task[bool]:
            return asyncio.create_task(self._threads(self._lease.try_lock, kind, key_of(name)))

        async def release() -> None:
            with suppress(LeaseLostError):
                if await attempt:  # a cancelled caller may have left an attempt in progress
                    await self._threads(self._unlock, kind, name)

        delay = 0.005
        try:
            while not await asyncio.shield(attempt := try_lock()):
                await asyncio.sleep(delay := min(0.1, 2 * delay))
            yield
        finally:
            await asyncio.shield(release())

    async def announce(self, name: str) -> None:
        await self._threads(self._lease.announce, name)

    async def others(self) -> set[int]:
        return await self._threads(self._lease.held, Kind.DAEMON) - {self._lease.key}

    async def locked_names(self) -> set[int]:
        return await self._threads(self._lease.held, Kind.NAME)

    def lost_lease(self) -> bool:
        return not self._lease.is_held()

    def _unlock(self, kind: Kind, name: str) -> None:
        self._lease.unlock(kind, key_of(name))
        if name:
            self._lease.announce(name)


def daemons_for(repository: Repository) -> Daemons:
    lease, barrier = repository.db.lease, repository.gc_barrier
    return SeveralDaemons(lease, barrier) if lease and isinstance(barrier, SharedGcBarrier) else Daemons()
