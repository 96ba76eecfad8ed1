"""Creating, listing, pausing, stopping and deleting sandboxes."""

import asyncio
import re
from contextlib import nullcontext, suppress

from ..db import sandboxes, sessions
from ..db.sandboxes import Filter as Filter
from ..db.sandboxes import Order as Order
from ..db.tables import SandboxRow
from ..errors import CommandInterruptedError, ConflictError, NotFoundError
from ..lifecycle import Context
from ..lifecycle.create import create
from ..lifecycle.deadlines import deadline_of
from ..lifecycle.delete import abort_calls, delete
from ..lifecycle.pause import pause
from ..lifecycle.settings import settings_of
from ..lifecycle.setup import kill_setup
from ..lifecycle.stop import evict, stop
from ..lifecycle.wake import wake
from ..link import LinkLost, Sealed
from ..models import Changes, CurrentSession, Page, SandboxInfo, SessionInfo, Settings
from . import new_sandboxes, peers, references
from .caller import Caller
from .dispatch import call_guest, get_row, not_repeatable
from .new_sandboxes import NO_EXTRAS, Extras
from .paging import Cursor


async def get_or_create(
    caller: Caller, name: str, settings: Settings, *, start: bool, only_new: bool, extras: Extras = NO_EXTRAS
) -> tuple[SandboxInfo, bool]:
    """Return the sandbox, and whether it was created. `settings` and `extras` apply only to a new sandbox."""
    ctx = caller.authorize_use(name)

    async def existing(row: SandboxRow) -> tuple[SandboxInfo, bool]:
        caller.audit_as_routine = True
        requested = settings
        if settings.from_snapshot:
            with suppress(NotFoundError, ConflictError):
                source = await references.resolve(caller, settings.from_snapshot)
                requested = settings.model_copy(update={"from_snapshot": source.id})
        ignored = _ignored_settings(ctx, row, requested)
        return describe(ctx, row).model_copy(update={"ignored_settings": ignored}), False

    async def work() -> tuple[SandboxInfo, bool]:
        if row := await ctx.db(sandboxes.find, name):
            if only_new:
                raise name_taken(name)
            return await existing(await wake(ctx, row) if start else row)
        final, template, notices = await new_sandboxes.plan(caller, ctx, settings)
        peer_ids = await peers.find_ids(caller, final.network.peers, None)
        async with ctx.turns.take(name) if start else nullcontext():
            columns = extras.columns(caller)
            row = await create(ctx, name, final, peer_ids, start=start, template=template, columns=columns)
        caller.audit(image=row.image["name"], snapshot=final.from_snapshot, template=final.template)
        caller.audit(settings=names_of(settings))
        return describe(ctx, row).model_copy(update={"notices": notices}), True

    # A running sandbox is answered without the lock, which a snapshot may hold for long.
    if start and not only_new and (session := ctx.sessions.ready(name)):
        with suppress(LinkLost, Sealed, CommandInterruptedError), session.in_use() as link:
            await link.call("use")
            if row := await ctx.db(sandboxes.find, name):
                return await existing(row)
    return await ctx.sessions.with_lock(name, work)


async def get(caller: Caller, name: str) -> SandboxInfo:
    ctx = caller.authorize_read(name)
    return (await _describe_with_images(ctx, [await ctx.db(sandboxes.get, name)]))[0]


async def name_of(caller: Caller, reference: str) -> str:
    """Return the name of the sandbox that has this id or name.

    The id comes first, so that nobody can take over the calls to a sandbox by using its id as a name.
    """
    ctx, _ = caller.authorize_search()
    row = await ctx.db(sandboxes.by_id, reference) if re.fullmatch("[0-9a-f]{16}", reference) else None
    name = row.name if row and row.state != "deleted" and caller.grant.covers(row.name) else reference
    caller.authorize_read(name)
    return name


async def search(
    caller: Caller,
    wanted: Filter,
    cursor: Cursor,
    limit: int,
    *,
    order: Order = "created",
    ascending: bool = False,
) -> Page[SandboxInfo]:
    ctx, patterns = caller.authorize_search()
    uses = ctx.sessions.last_uses() if order == "last_used" or wanted.unused_for is not None else {}
    rows, next_cursor = await ctx.db(
        sandboxes.search, patterns, wanted, uses, cursor, limit, order=order, ascending=ascending
    )
    return Page(items=await _describe_with_images(ctx, rows), next_cursor=next_cursor)


async def list_sessions(caller: Caller, name: str, cursor: Cursor, limit: int) -> Page[SessionInfo]:
    rows, next_cursor = await caller.authorize_read(name).db(sessions.search, [name], name, cursor, limit)
    items = [SessionInfo.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=next_cursor)


async def wake_sandbox(caller: Caller, name: str) -> None:
    """Wake a sandbox that exists."""
    await call_guest(caller.authorize_use(name), name, "use")


async def pause_sandbox(caller: Caller, name: str) -> SandboxInfo:
    ctx = caller.authorize_use(name)

    async def work() -> SandboxRow:
        return await pause(ctx, await ctx.db(sandboxes.get, name), "requested")

    return describe(ctx, await ctx.sessions.with_lock(name, work))


async def stop_sandbox(caller: Caller, name: str, *, and_evict: bool) -> SandboxInfo:
    ctx = caller.authorize_use(name)

    async def work() -> SandboxRow:
        row = await stop(ctx, await get_row(ctx, name), "stopped")
        return await evict(ctx, row) if and_evict and row.state == "stopped" else row

    return describe(ctx, await ctx.sessions.with_lock(name, work))


@not_repeatable
async def delete_sandbox(caller: Caller, name: str, *, purge: bool) -> None:
    """Delete a sandbox. While this waits for the lock, it ends the set-up or stalled call that holds it."""
    ctx, killed_setup = caller.authorize_use(name), False
    caller.audit(purge="true" if purge else None)

    async def keep_killing_setup() -> None:
        nonlocal killed_setup
        while True:  # its next step may not have begun yet
            if (session := ctx.sessions.live(name)) and not session.set_up:
                killed_setup = True
                await kill_setup(session)
            await asyncio.sleep(0.1)

    async def work() -> None:
        killing.cancel()
        aborting.cancel()
        row = await ctx.db(sandboxes.find, name)
        if row or not killed_setup:  # a set-up that fails deletes its sandbox
            await delete(ctx, row or await ctx.db(sandboxes.get, name), purge=purge)

    killing, aborting = ctx.tasks.spawn(keep_killing_setup()), ctx.tasks.spawn(abort_calls(ctx, name))
    try:
        await ctx.sessions.with_lock(name, work)
    finally:
        killing.cancel()
        aborting.cancel()


def describe(ctx: Context, row: SandboxRow) -> SandboxInfo:
    session, origin = ctx.sessions.get(row.name), row.session_origin
    return SandboxInfo(
        id=row.id,
        name=row.name,
        state="stopped" if row.state == "deleted" else "running" if row.state == "paused" else row.state,
        paused=row.state == "paused",
        created_at=row.created_at,
        last_used_at=session.last_used_at if session else row.last_used_at,
        snapshot=row.head,
        saved_at=row.saved_at,
        save_error=row.save_error,
        session=CurrentSession(id=row.session_id, origin=origin) if row.session_id and origin else None,
        caller=row.caller or None,
        caller_since=row.caller_since,
        image_id=row.image["id"],
        deadline=deadline_of(row),
        failing_services=row.failing_services,
        unenforced_limits=list(ctx.runtime.unenforced_limits),
        **row.settings,
    )


async def _describe_with_images(ctx: Context, rows: list[SandboxRow]) -> list[SandboxInfo]:
    """Describe sandboxes, with whether each is behind its image's tag if the engine tells that in time."""
    current = await ctx.tags.current_ids({row.image["name"] for row in rows})
    items = [describe(ctx, row) for row in rows]
    for info in items:
        if (name := info.image or "") in current:
            info.image_outdated = current[name] not in (None, info.image_id)
    return items


def names_of(settings: Changes) -> str:
    return " ".join(sorted(settings.model_fields_set - {"name"}))


def name_taken(name: str) -> ConflictError:
    return ConflictError("name_taken", f"There is a sandbox named {name!r} already.")


def _ignored_settings(ctx: Context, row: SandboxRow, requested: Settings) -> list[str]:
    """List the requested settings that differ from those of the existing sandbox."""
    current = settings_of(row).model_dump()
    creation_only = ("image", "from_snapshot", "template", "source", "on_create")
    given = requested.model_dump(include=requested.model_fields_set)
    for key in new_sandboxes.MERGED_BY_KEY:  # the defaults or a template may have added more
        if given.get(key):
            given[key] = current[key] | given[key]
    differing = {key: value for key, value in given.items() if value != current[key]}
    ignored = [key for key, value in differing.items() if value or key not in creation_only]
    new_secret_value = any(
        rule.value not in (None, ctx.gateway.keys.decrypt(rule, row.secrets.get(key)))
        for key, rule in requested.secrets.items()
    )
    return [*ignored, "secrets"] if new_secret_value and "secrets" not in ignored else ignored
