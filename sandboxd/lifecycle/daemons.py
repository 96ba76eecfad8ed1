"""The other daemons on this database. A daemon that is alone has none, and asks the database nothing here."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..db.lease import Kind, Lease, LeaseLostError, key_of
from ..threads import Threads


class Peers:
    def __init__(self, lease: Lease | None) -> None:
        self.lease = lease
        self.key = lease.key if lease else None
        self.mark = lease.mark if lease else ""
        self.threads = Threads("lease", 2)

    @asynccontextmanager
    async def lock(self, kind: Kind, name: str = "") -> AsyncIterator[None]:
        """Against other daemons only. Giving up a name's lock announces it."""
        if not (lease := self.lease):
            yield
            return

        def attempt() -> asyncio.Task[bool]:
            return asyncio.create_task(self.threads(lease.try_lock, kind, key_of(name)))

        async def release() -> None:
            with suppress(LeaseLostError):
                if await taken:  # a caller that is cancelled may leave an attempt under way
                    await self.threads(self._release, lease, kind, name)

        delay = 0.005
        try:
            while not await asyncio.shield(taken := attempt()):
                await asyncio.sleep(delay := min(0.1, 2 * delay))
            yield
        finally:
            await asyncio.shield(release())

    async def announce(self, name: str) -> None:
        if self.lease:
            await self.threads(self.lease.announce, name)

    async def others(self) -> set[int]:
        """The keys of those that are alive."""
        return await self.threads(self.lease.held, Kind.DAEMON) - {self.key} if self.lease else set()

    async def locked_names(self) -> set[int]:
        return await self.threads(self.lease.held, Kind.NAME) if self.lease else set()

    def _release(self, lease: Lease, kind: Kind, name: str) -> None:
        lease.unlock(kind, key_of(name))
        if name:
            lease.announce(name)
