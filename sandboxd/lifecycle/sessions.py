"""The sessions that this daemon has a link to, the lock on each name, and the count of running sandboxes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..config import Config
from ..db import Database, sandboxes
from ..db.lease import Kind
from ..db.tables import SandboxRow, now
from ..errors import CommandInterruptedError, UnavailableError
from ..link import Link, relay_failures
from ..models import Settings
from ..network import egress
from ..network.gateway import Gateway
from ..network.outbound import Outbound
from ..tasks import TaskSet, shutting_down
from . import guest_events
from .daemons import Daemons
from .deadlines import running_until
from .settings import settings_of

T = TypeVar("T")

UNUSED_LINK_SECONDS = 60


@lru_cache(maxsize=4096)
def _wall_time(moment: float) -> datetime:
    """Convert a time from `time.monotonic`. Without the cache it would jitter, and upset paging."""
    return now() - timedelta(seconds=time.monotonic() - moment)


@dataclass
class Pause:
    """What this daemon knows of one pause of a session. Times are from `time.monotonic`."""

    paused_at: datetime
    began: float
    ends_at: float = 0
    is_saved: bool = False
    """Whether a save since the freeze, and since the last call ended, has everything."""
    memory_bytes: int = 0
    under_pressure: bool = False
    """Whether the sandbox's machine was short of memory when the guest was last asked."""
    last_check: tuple[float, float] | None = None
    """When the container's CPU time was last read, and that CPU time."""
    next_check: float = 0
    busy_checks: int = 0


@dataclass
class Session:
    """What this daemon knows of a running sandbox. Times are from `time.monotonic`."""

    id: str
    sandbox_id: str
    name: str
    container: str
    settings: Settings
    link: Link
    outbound: Outbound
    ports: dict[str, Any] = field(default_factory=dict)
    set_up: bool = False
    pause: Pause | None = None
    running_until: datetime | None = None
    """The sandbox's deadline, unless it is paused."""
    generation: int = -1
    is_owner: bool = False
    """Whether this daemon proxies the sandbox's connections, saves it, and stops it when it is idle."""
    orphaned: bool = False
    """The owner is gone, and this daemon has no room to take over. It still saves and stops the sandbox."""
    hidden_until_unlock: bool = False
    """Calls wait until the name is unlocked, because the session may have been started only to be saved."""
    calls: int = 0
    caller: str | None = None
    """A cache of the row's `caller`."""
    last_used: float = field(default_factory=time.monotonic)
    """Decides when the guest is asked whether it is idle. Only the guest knows for certain."""
    next_idle_check: float = 0
    last_saved: float = field(default_factory=time.monotonic)
    save_seconds: float = 0
    frozen_seconds: float = 0
    """How long the last save stopped the sandbox's processes."""
    activity_fingerprint: str | None = None
    """The guest's fingerprint at the last save. While it is the same, no file can have changed."""
    retry_at: float = 0
    failures: int = 0

    @property
    def last_used_at(self) -> datetime:
        return now() if self.calls else _wall_time(self.last_used)

    @property
    def is_paused_and_saved(self) -> bool:
        return bool(self.pause and self.pause.is_saved)

    @contextmanager
    def in_use(self) -> Iterator[Link]:
        """Count a call in progress, which keeps the sandbox awake."""
        self.calls += 1
        try:
            yield self.link
        finally:
            self.calls -= 1
            self.last_used = time.monotonic()
            if self.pause:
                self.pause.is_saved = False

    def update_from(self, row: SandboxRow) -> None:
        self.generation = row.generation
        self.settings, self.ports, self.set_up = settings_of(row), row.ports, row.set_up
        self.running_until = running_until(row)
        self.outbound.update(self.settings.network, self.settings.secrets, row.secrets, row.peer_ids)
        if row.state != "paused" or not (row.paused_at and row.paused_until):
            if self.pause:  # a use has resumed it, perhaps through another daemon
                self.pause, self.last_used = None, time.monotonic()
        else:
            if not self.pause or self.pause.paused_at != row.paused_at:
                self.pause = Pause(row.paused_at, time.monotonic() - (now() - row.paused_at).total_seconds())
                self.outbound.close_peer_connections()  # or they would keep the peers awake
            self.pause.ends_at = self.pause.began + (row.paused_until - row.paused_at).total_seconds()
        self.link.expect_silence = bool(self.pause)

    def ask_again_in(self, seconds: float) -> None:
        """Wait this long before asking the guest again whether it is idle."""
        self.next_idle_check = time.monotonic() + seconds

    def note_saved(self, began: float, fingerprint: str | None, frozen_seconds: float) -> None:
        self.last_saved, self.save_seconds = began, time.monotonic() - began
        self.frozen_seconds = frozen_seconds
        self.activity_fingerprint, self.failures, self.retry_at = fingerprint, 0, 0
        if self.pause:
            self.pause.is_saved = began > max(self.pause.began, self.last_used)

    def back_off(self, error: Exception) -> None:
        """Delay the retry of a failed save. An outage is retried sooner, since such a retry costs little."""
        longest = 30 if isinstance(error, UnavailableError) else 600
        self.retry_at = time.monotonic() + min(longest, 2 << min(self.failures, 10))
        self.failures += 1


class Sessions:
    """The sessions by sandbox name. `on_link_lost` is called when a session's link breaks unexpectedly."""

    def __init__(
        self,
        config: Config,
        db: Database,
        gateway: Gateway,
        daemons: Daemons,
        tasks: TaskSet,
        on_link_lost: Callable[[], None],
    ) -> None:
        self._config, self._db, self._gateway = config, db, gateway
        self._daemons, self._tasks, self._on_link_lost = daemons, tasks, on_link_lost
        self._sessions: dict[str, Session] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._reserved: set[str] = set()
        self._changing_caller = asyncio.Lock()

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._sessions.values()))

    def __len__(self) -> int:
        return len(self._sessions)

    def __getitem__(self, name: str) -> Session:
        return self._sessions[name]

    def get(self, name: str) -> Session | None:
        return self._sessions.get(name)

    def live(self, name: str) -> Session | None:
        """Return the session if its link is open."""
        session = self._sessions.get(name)
        return session if session and session.link.is_open else None

    def ready(self, name: str) -> Session | None:
        """Return the session if it is live and accepts users' calls."""
        session = self.live(name)
        is_ready = session and session.set_up and not (session.hidden_until_unlock or session.pause)
        return session if is_ready else None

    def register(self, row: SandboxRow, link: Link) -> Session:
        """Add the session that `row` names, with its link."""
        assert row.session_id and row.container
        outbound = Outbound(self._gateway, row.id)
        session = Session(row.session_id, row.id, row.name, row.container, settings_of(row), link, outbound)
        if (earlier := self.get(row.name)) and earlier.id == session.id:
            session.pause = earlier.pause  # so that a guest cannot clear its record by dropping its link
        self._sessions[row.name] = session
        session.update_from(row)
        if row.unsaved_since:  # so that restarting the daemon does not delay the next snapshot
            session.last_saved -= max(0, (now() - row.unsaved_since).total_seconds())
        if session.pause:
            session.pause.is_saved = bool(row.saved_at and row.saved_at > session.pause.paused_at)
        if row.owner == self._daemons.id:
            self.become_owner(session, row)

        def link_lost(_: object) -> None:
            if self.get(row.name) is session:
                self._on_link_lost()

        link.lost.add_done_callback(link_lost)
        return session

    def become_owner(self, session: Session, row: SandboxRow) -> None:
        session.is_owner, name = True, session.name
        self._tasks.background(f"run the proxy of {name}", egress.serve(session.link, session.outbound))
        self._tasks.background(f"read the guest's log of {name}", relay_failures(session.link, name))
        storing = guest_events.store_as_they_come(self._db, session.link, row.id, row.failing_services)
        self._tasks.background(f"store the events of {name}", storing)

    def forget(self, name: str) -> None:
        """Forget a session, and leave its link open."""
        self._sessions.pop(name, None)

    def close(self, name: str, *, deleted: bool = False) -> None:
        """Forget a session and close its link. Calls in progress retry, unless the sandbox is `deleted`."""
        if session := self._sessions.pop(name, None):
            detail = "The call was cut off: the sandbox was deleted."
            session.link.close(CommandInterruptedError("interrupted", detail) if deleted else None)

    def close_unused(self) -> None:
        """Close unused links to sandboxes that other daemons own. Each link costs the sandbox a process."""
        for session in self:
            unused = not session.calls and time.monotonic() - session.last_used > UNUSED_LINK_SECONDS
            if unused and not (session.is_owner or session.orphaned or self.is_locked(session.name)):
                self.close(session.name)

    async def note_caller(self, name: str, caller: str) -> None:
        """Record who is about to change a sandbox's files. Only a change of caller costs a write."""
        if not (session := self.get(name)) or session.caller != caller:
            # A write that was committed without updating the cache would hide later callers.
            await self._tasks.run_to_end(self._write_caller(name, caller))

    async def _write_caller(self, name: str, caller: str) -> None:
        async with self._changing_caller:
            if await self._db(sandboxes.set_caller, name, caller):
                await self._daemons.announce(name)
            if session := self.get(name):
                session.caller = caller

    def last_uses(self) -> dict[str, datetime]:
        """Return when each session was last used, by its sandbox's id."""
        return {session.sandbox_id: session.last_used_at for session in self}

    def is_locked(self, name: str) -> bool:
        lock = self._locks.get(name)
        return bool(lock and lock.locked())

    async def with_lock(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` under the lock on a name. It runs to its end even if the caller is cancelled."""

        async def locked() -> T:
            async with self._locks.setdefault(name, asyncio.Lock()), self._daemons.lock(Kind.NAME, name):
                await self._refresh(name)
                try:
                    return await work()
                finally:
                    if session := self.get(name):
                        session.hidden_until_unlock = False

        if self._tasks.closed:
            raise shutting_down()
        return await self._tasks.run_to_end(locked())

    def is_full(self) -> bool:
        """Whether this daemon has reached SANDBOXD_MAX_RUNNING, counting the slots that are reserved."""
        return self.count_running() >= self._config.max_running

    def count_running(self) -> int:
        return len(
            {session.name for session in self if session.is_owner and not session.pause} | self._reserved
        )

    def reserve(self, name: str) -> None:
        """Count a sandbox as running while it starts. The caller must `unreserve` it."""
        self._reserved.add(name)

    def unreserve(self, name: str) -> None:
        self._reserved.discard(name)

    def is_reserved(self, name: str) -> bool:
        return name in self._reserved

    def any_starting(self) -> bool:
        return bool(self._reserved)

    def refresh_soon(self, name: str | None) -> None:
        """Catch up with what another daemon has done to a sandbox, or with None, to any sandbox."""
        for changed in [name] if name else list(self._sessions):
            if changed in self._sessions and self._daemons.has_peers:
                self._tasks.background(f"refresh the session of {changed}", self._refresh(changed))

    async def _refresh(self, name: str) -> None:
        if not (self._daemons.has_peers and (session := self.get(name))):
            return
        session.caller = None
        row = await self._db(sandboxes.find, name)
        if self.get(name) is not session:
            return
        if not row or row.session_id != session.id:
            self.close(name, deleted=not row or row.id != session.sandbox_id)
        elif row.generation > session.generation:
            self._gateway.previews.revoke(row.id, session.ports, row.ports)
            if row.settings != session.settings.model_dump():
                session.next_idle_check = 0
            session.update_from(row)
