"""Stopping, deleting or upgrading all the sandboxes that a selector matches."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError, SandboxdError, UnavailableError
from ..lifecycle import Context
from ..lifecycle.delete import delete
from ..lifecycle.stop import evict, stop
from ..lifecycle.unused import delete_if_unused, stop_if_unused
from ..link import LinkLost
from ..models import (
    FleetDeleteRequest,
    FleetOutcome,
    FleetStopRequest,
    FleetUpgradeRequest,
    Problem,
    Selector,
    UpgradeResult,
)
from ..tasks import cancel_and_wait
from .caller import Caller
from .sandboxes import describe
from .upgrades import upgrade_locked

AT_ONCE = 4
PAGE = 1000

Outcomes = AsyncGenerator[FleetOutcome, None]
Action = Callable[[Context, SandboxRow], Awaitable[UpgradeResult | None]]


def stop_many(caller: Caller, request: FleetStopRequest) -> Outcomes:
    async def act(ctx: Context, row: SandboxRow) -> None:
        if (seconds := request.select.unused_for) is None:
            row = await stop(ctx, row, "stopped")
        elif (row := await stop_if_unused(ctx, row, seconds)).session_id:
            raise _in_use(row)
        if request.evict and row.state == "stopped":
            await evict(ctx, row)

    def needs_it(row: SandboxRow) -> bool:
        return bool(row.container) if request.evict else row.state != "stopped"

    return _for_each(caller, request.select, None if request.dry_run else act, needs_it)


def delete_many(caller: Caller, request: FleetDeleteRequest) -> Outcomes:
    async def act(ctx: Context, row: SandboxRow) -> None:
        if (seconds := request.select.unused_for) is None:
            await delete(ctx, row, purge=request.purge)
        elif await delete_if_unused(ctx, row, seconds, "requested", purge=request.purge):
            raise _in_use(row)

    return _for_each(caller, request.select, None if request.dry_run else act)


def upgrade_many(caller: Caller, request: FleetUpgradeRequest) -> Outcomes:
    caller.audit(image=request.image)
    return _for_each(caller, request.select, lambda ctx, row: upgrade_locked(caller, row, request))


async def _for_each(
    caller: Caller, selector: Selector, act: Action | None, needs_it: Callable[[SandboxRow], bool] = bool
) -> Outcomes:
    """Act on each selected sandbox under its lock, and yield the outcomes in order of name.

    If the caller leaves, the sandboxes that have not begun are left alone.
    """
    caller.refuse_read_only()
    ctx, _ = caller.authorize_search()
    wanted = sandboxes.Filter(**selector.model_dump(exclude={"labels"}), labels=list(selector.labels.items()))
    rows = sorted(filter(needs_it, await _select(caller, wanted)), key=lambda row: row.name)
    caller.audit(select=" ".join(selector.model_dump(exclude_defaults=True)), count=str(len(rows)))
    caller.audit(sandboxes=" ".join(row.name for row in rows), dry_run=None if act else "true")
    slots = asyncio.Semaphore(AT_ONCE)

    async def act_if_still_selected(act: Action, seen: SandboxRow) -> UpgradeResult | None:
        if not (found := await _select(caller, replace(wanted, id=seen.id))):
            raise ConflictError("no_longer_selected", f"{seen.name!r} no longer meets the conditions.")
        return await act(ctx, found[0])

    async def run(row: SandboxRow) -> FleetOutcome:
        outcome = FleetOutcome.of(describe(ctx, row))
        try:
            if act:
                async with slots:
                    outcome.upgrade = await ctx.sessions.with_lock(
                        row.name, lambda: act_if_still_selected(act, row)
                    )
        except SandboxdError as error:
            outcome.error = Problem.of(error)
        except LinkLost as error:
            outcome.error = Problem.of(
                UnavailableError("link_lost", f"The link to the sandbox broke: {error}.")
            )
        return outcome

    tasks = [asyncio.create_task(run(row)) for row in rows]
    try:
        for task in tasks:
            yield await task
    finally:
        await cancel_and_wait(*tasks)


async def _select(caller: Caller, wanted: sandboxes.Filter) -> list[SandboxRow]:
    (ctx, patterns), found, cursor = caller.authorize_search(), [], None
    while True:
        uses = ctx.sessions.last_uses()
        rows, cursor = await ctx.db(sandboxes.search, patterns, wanted, uses, cursor, PAGE)
        found += rows
        if not cursor:
            return found


def _in_use(row: SandboxRow) -> ConflictError:
    return ConflictError("no_longer_selected", f"{row.name!r} is in use, or has background work.")
