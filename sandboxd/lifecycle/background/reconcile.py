"""Comparing the database with the runtime, and finishing or undoing what a crash left."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from ...db import sandboxes
from ...db.lease import key_of, mark_of
from ...db.tables import SandboxRow
from ...errors import AtCapacityError, SandboxdError
from ...guest.protocol.wire import LinkLost
from ...runtimes import Container
from ...snapshots.slots import ExpiringSlot
from ..admission import admit
from ..context import Context
from ..delete import finish_deleting
from ..engines import other_engine, was_made_elsewhere
from ..sessions import Session, settings_of
from ..snapshot import publish
from ..stop import stop
from ..wake import revive, wake
from .eviction import Budget

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._mending: dict[str, asyncio.Task[None]] = {}
        self._budget = Budget(ctx)
        self._slots = asyncio.Semaphore(8)
        self._unknown: set[str] = set()
        self._reported: set[str] = set()

    async def run_forever(self) -> None:
        ctx = self._ctx
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(ctx.needs_reconciling.wait(), ctx.config.reconcile_interval)
            await asyncio.sleep(0.5)  # one pass serves a burst of events
            ctx.needs_reconciling.clear()
            await ctx.in_background("reconcile", self.run())

    async def run(self) -> list[asyncio.Task[None]]:
        """One pass. Returns the work that it started, which goes on beside later passes."""
        ctx = self._ctx
        sessions = ctx.sessions.copy()  # before the list, which must then have their containers
        containers = {container.name: container for container in await ctx.runtime.containers()}
        others = await ctx.peers.others()  # before the rows: one that is gone can claim nothing more
        rows, locked = await ctx.db(sandboxes.unsettled), await ctx.peers.locked_names()
        self._mending = {key: task for key, task in self._mending.items() if not task.done()}
        for row in rows:
            container = containers.get(row.container or "")
            if (session := sessions.get(row.name)) and session.id == row.session_id:
                session.orphaned &= row.keeper not in others
                _check_session(ctx, row, session, container)
            urgent = bool(container and container.ending)  # it queues for the lock, and for nothing else
            busy = ctx.is_locked(row.name) or key_of(row.name) in locked
            if (
                row.id not in self._mending
                and (urgent or not busy)
                and not _agrees(ctx, row, container, others)
            ):
                self._mending[row.id] = ctx.in_background(f"reconcile {row.name}", self._mend(row, urgent))
        for container in containers.values():
            if container.ending or not container.running:
                ctx.pool.discard(container.name)

        claimed = {row.container for row in rows} | ctx.images.containers | ctx.pool.containers
        theirs = [f"-{mark_of(key)}" for key in others]
        unknown = {name for name in containers.keys() - claimed if not any(mark in name for mark in theirs)}
        for name in unknown & self._unknown:  # seen twice, so not one that is just being made or removed
            if containers[name].scratch:
                await ctx.runtime.remove(name)
            elif name not in self._reported:
                self._reported.add(name)
                log.warning("Container %s has our label, but no sandbox has it. It is left alone.", name)
        self._unknown = unknown
        if ctx.runtime.reusable:
            await self._budget.enforce()
        await ctx.runtime.tidy()
        return list(self._mending.values())

    async def _mend(self, seen: SandboxRow, urgent: bool) -> None:
        async with ExpiringSlot(asyncio.Semaphore() if urgent else self._slots) as turn:
            with turn.waiting():
                await self._ctx.exclusively(seen.name, partial(_mend, self._ctx, seen.id))


def _check_session(ctx: Context, row: SandboxRow, session: Session, container: Container | None) -> None:
    if container.abandoned if container else not ctx.runtime.reusable:
        session.link.close()  # one to a silent node takes long to end, and a call on it may hold the lock
    elif ctx.peers.lease and row.generation > session.generation:  # its author may have died unannounced
        ctx.in_background(f"catch up with {row.name}", ctx.catch_up(row.name))


def _agrees(ctx: Context, row: SandboxRow, container: Container | None, others: set[int]) -> bool:
    if not row.published:
        return False
    if row.container and row.runtime != ctx.runtime.name:
        return True  # as far as we can know
    if not container and was_made_elsewhere(ctx, row):
        return row.state == "deleted" or row.holds == "clean" or row.save_error == str(other_engine(row))
    if row.state == "running":
        session = ctx.live(row.name)
        looked_after = session and session.keeps and container and container.running and not container.ending
        return row.keeper in others or bool(looked_after)
    usable = container and not container.running and not container.outdated and ctx.runtime.reusable
    return (
        row.state == "stopped" and row.holds == "clean" and bool(usable) and row.engine == ctx.runtime.engine
    )


async def _mend(ctx: Context, sandbox_id: str) -> None:
    if not (row := await ctx.db(sandboxes.by_id, sandbox_id)):
        return None
    if row.state == "deleted":
        return await finish_deleting(ctx, row)
    was_orphaned = _is_orphaned(ctx, row)
    was_stopping, before = row.state == "stopping", row.session_id
    try:
        if not (row := await revive(ctx, row, to_stop=was_stopping)).published:
            await ctx.ping_store()  # which gives up on a hung store, and so frees the lock
            row = await publish(ctx, row)
    except (SandboxdError, LinkLost) as error:
        row = await ctx.db(sandboxes.get, row.name)
        if row.holds == "dirty" and row.save_error != str(error):
            await ctx.db(sandboxes.advance, row, save_error=str(error))
        raise
    settings = settings_of(row)
    restarted = row.session_id not in (None, before)
    if await _is_ending(ctx, row):
        row = await stop(ctx, row, "drained")
    elif settings.persistent and (was_stopping or (restarted and settings.idle_timeout is not None)):
        row = await stop(ctx, row, "recovered")
    elif was_orphaned and _is_orphaned(ctx, row):  # a daemon that has room would have taken it by now
        row = await _make_room_and_take_over(ctx, row)
    always_on = settings.persistent and settings.idle_timeout is None and row.set_up
    if always_on and before and not was_stopping and not row.session_id and not ctx.runtime.reusable:
        await wake(ctx, row, admit)  # as a container that keeps its files is started again
    return None


def _is_orphaned(ctx: Context, row: SandboxRow) -> bool:
    session = ctx.live(row.name)
    return bool(session and session.orphaned)


async def _make_room_and_take_over(ctx: Context, row: SandboxRow) -> SandboxRow:
    try:
        await admit(ctx, row.name)
        return await revive(ctx, row)
    except AtCapacityError:  # the next pass tries again
        return row
    finally:
        ctx.starting.discard(row.name)


async def _is_ending(ctx: Context, row: SandboxRow) -> bool:
    found = await ctx.runtime.inspect(row.container) if row.container and not ctx.runtime.reusable else None
    return bool(found and found.ending)
