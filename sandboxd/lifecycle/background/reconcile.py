"""Comparing the database with the runtime, and finishing or undoing what a crash left.

A pass runs when the daemon starts, every SANDBOXD_RECONCILE_INTERVAL, and on `ctx.needs_reconciling`.
"""

import asyncio
import logging
from functools import partial

from ...db import sandboxes
from ...db.lease import key_of, tag_of
from ...db.tables import SandboxRow
from ...errors import AtCapacityError, SandboxdError
from ...guest.protocol.wire import LinkLost
from ...runtimes import Container
from ...snapshots.slots import ExpiringSlot
from ...tasks import wait_at_most
from ..admission import admit, pause_excess
from ..containers import other_engine, was_made_elsewhere
from ..context import Context
from ..delete import finish_deletion
from ..publish import publish
from ..recover import recover
from ..sessions import Session
from ..settings import settings_of
from ..states import State, state_of
from ..stop import stop
from ..wake import wake
from .eviction import Evictor

log = logging.getLogger(__name__)

FULL_PASS = 6  # only one pass in this many reads the rows of paused sandboxes, to save CPU


class Reconciler:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._repairs: dict[str, asyncio.Task[None]] = {}
        self._passes = 0
        self._pausing: asyncio.Task[None] | None = None
        self._evictor = Evictor(ctx)
        self._slots = asyncio.Semaphore(8)
        self._unknown: set[str] = set()
        self._reported: set[str] = set()

    async def run_forever(self) -> None:
        ctx = self._ctx
        while True:
            await wait_at_most(ctx.needs_reconciling, ctx.config.reconcile_interval)
            await asyncio.sleep(0.5)  # one pass serves a burst of events
            ctx.needs_reconciling.clear()
            await ctx.tasks.background("reconcile", self.run())

    async def run(self) -> list[asyncio.Task[None]]:
        """Run one pass. Returns the repairs in progress, which later passes do not wait for."""
        ctx = self._ctx
        ctx.sessions.close_unused()
        # The order matters. Each of these sessions has its container in the list that follows, and a daemon
        # that is missing from `others` cannot have changed the rows that are read after it.
        sessions = {session.name: session for session in ctx.sessions}
        containers = {container.name: container for container in await ctx.runtime.containers()}
        others = await ctx.daemons.others()
        self._passes += 1
        skipped = _quietly_paused(sessions, containers) if self._passes % FULL_PASS else {}
        rows, locked = await ctx.db(sandboxes.to_reconcile, list(skipped)), await ctx.daemons.locked_names()
        self._repairs = {key: task for key, task in self._repairs.items() if not task.done()}
        for row in rows:
            container = containers.get(row.container or "")
            if (session := sessions.get(row.name)) and session.id == row.session_id:
                session.orphaned &= row.owner not in others
                _check_session(ctx, row, session, container)
            urgent = bool(container and container.ending)  # then the repair waits only for the lock
            busy = (ctx.sessions.is_locked(row.name) or key_of(row.name) in locked) and not urgent
            if row.id not in self._repairs and not busy and not _is_in_order(ctx, row, container, others):
                repair = self._repair(row, urgent)
                self._repairs[row.id] = ctx.tasks.background(f"reconcile {row.name}", repair)
        for container in containers.values():
            if container.ending or not container.running:
                ctx.pool.discard(container.name)
        await self._check_unknown(containers, {*skipped.values(), *(row.container for row in rows)}, others)
        if ctx.runtime.keeps_stopped_files:
            await self._evictor.enforce_budget()
        if not self._pausing or self._pausing.done():
            self._pausing = ctx.tasks.background("keep the cap on running sandboxes", pause_excess(ctx))
        await ctx.runtime.tidy()
        return list(self._repairs.values())

    async def _check_unknown(
        self, containers: dict[str, Container], known: set[str | None], others: set[int]
    ) -> None:
        """Remove leftover scratch containers, and report other containers that no sandbox has."""
        ctx, tags = self._ctx, [f"-{tag_of(daemon)}" for daemon in others]
        known = known | ctx.images.containers | ctx.pool.containers
        unknown = {name for name in containers.keys() - known if not any(tag in name for tag in tags)}
        for name in unknown & self._unknown:  # seen twice, so it is not just being created or removed
            if containers[name].scratch:
                await ctx.runtime.remove(name)
            elif name not in self._reported:
                self._reported.add(name)
                log.warning("Container %s has our label, but no sandbox has it. It is left alone.", name)
        self._unknown = unknown

    async def _repair(self, row: SandboxRow, urgent: bool) -> None:
        """Repair a sandbox when a slot is free. An urgent repair gets a slot of its own."""
        async with ExpiringSlot(asyncio.Semaphore() if urgent else self._slots) as slot:
            with slot.waiting():
                await self._ctx.sessions.with_lock(row.name, partial(_reconcile_one, self._ctx, row.id))


def _quietly_paused(sessions: dict[str, Session], containers: dict[str, Container]) -> dict[str, str]:
    """Return the containers, by sandbox id, of our paused sandboxes whose link and container are healthy."""
    healthy = {name for name, container in containers.items() if container.running and not container.ending}
    return {
        session.sandbox_id: session.container
        for session in sessions.values()
        if session.pause and session.is_owner and session.link.is_open and session.container in healthy
    }


def _check_session(ctx: Context, row: SandboxRow, session: Session, container: Container | None) -> None:
    vanished = not container and not ctx.runtime.keeps_stopped_files
    if vanished or (container and container.abandoned):
        session.link.close()  # a link to a silent node takes long to time out, and its call may hold the lock
    elif row.generation > session.generation:  # another daemon may have died before announcing its change
        ctx.sessions.refresh_soon(row.name)


def _is_in_order(ctx: Context, row: SandboxRow, container: Container | None, others: set[int]) -> bool:
    """Whether the row, the container and the session agree, so that the sandbox needs no repair."""
    state = state_of(row)
    if not row.published:
        return False
    if row.container and row.runtime != ctx.runtime.name:
        return True  # as far as we can know
    if not container and was_made_elsewhere(ctx, row):
        reported = row.save_error == str(other_engine(row))
        return state is State.DELETED or row.container_state == "clean" or reported
    if state in (State.RUNNING, State.PAUSED):
        session = ctx.sessions.live(row.name)
        healthy = session and session.is_owner and container and container.running and not container.ending
        return row.owner in others or bool(healthy)
    usable = container and not container.running and not container.outdated
    here = ctx.runtime.keeps_stopped_files and row.engine == ctx.runtime.engine
    return state is State.KEPT and bool(usable) and here


async def _reconcile_one(ctx: Context, sandbox_id: str) -> None:
    """Recover one sandbox, and then stop it or wake it if that is what was meant to happen."""
    if not (row := await ctx.db(sandboxes.by_id, sandbox_id)):
        return None
    if state_of(row) is State.DELETED:
        return await finish_deletion(ctx, row)
    was_orphaned = _is_orphaned(ctx, row)
    was_stopping, old_session = row.state == "stopping", row.session_id
    try:
        row = await recover(ctx, row, to_stop=was_stopping)
        if not row.published:
            await ctx.ping_store()  # which times out if the store hangs, and so frees the lock
            row = await publish(ctx, row)
    except (SandboxdError, LinkLost) as error:
        row = await ctx.db(sandboxes.get, row.name)
        if row.container_state == "dirty" and row.save_error != str(error):
            await ctx.db(sandboxes.set_save_error, row, str(error))
        raise
    settings = settings_of(row)
    restarted = row.session_id not in (None, old_session)
    runs_for_ever = settings.idle_timeout is None and not row.deadline
    if await _is_being_drained(ctx, row):
        row = await stop(ctx, row, "drained")
    elif settings.persistent and (was_stopping or (restarted and not runs_for_ever)):
        row = await stop(ctx, row, "recovered")
    elif was_orphaned and _is_orphaned(ctx, row):  # a daemon that has room would have taken it by now
        row = await _make_room_and_take_over(ctx, row)
    always_on = settings.persistent and runs_for_ever and row.set_up
    lost_session = old_session and not was_stopping and not row.session_id
    if always_on and lost_session and not ctx.runtime.keeps_stopped_files:
        await wake(ctx, row)  # on other runtimes, `recover` has restarted the crashed container
    return None


def _is_orphaned(ctx: Context, row: SandboxRow) -> bool:
    session = ctx.sessions.live(row.name)
    return bool(session and session.orphaned)


async def _make_room_and_take_over(ctx: Context, row: SandboxRow) -> SandboxRow:
    try:
        await admit(ctx, row.name)
        return await recover(ctx, row)
    except AtCapacityError:  # the next pass tries again
        return row
    finally:
        ctx.sessions.unreserve(row.name)


async def _is_being_drained(ctx: Context, row: SandboxRow) -> bool:
    """Whether the runtime is about to end the container, and its files with it."""
    if not row.container or ctx.runtime.keeps_stopped_files:
        return False
    container = await ctx.runtime.inspect(row.container)
    return bool(container and container.ending)
