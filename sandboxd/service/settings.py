"""Changing the settings and secrets of an existing sandbox. A change takes effect at once."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from ..db import sandboxes
from ..db.tables import SandboxRow, now
from ..errors import ConflictError, InvalidRequestError, NotFoundError
from ..guest.protocol.wire import LinkLost
from ..lifecycle import Context, deadlines
from ..lifecycle.containers import remove_container
from ..lifecycle.handshake import configure, read_status
from ..lifecycle.publish import publish
from ..lifecycle.recover import sync_with_runtime
from ..lifecycle.settings import (
    check_caps,
    check_network,
    encrypt_secrets,
    limits_of,
    settings_of,
    with_secrets,
)
from ..models import Changes, DeadlineRequest, SandboxInfo, Secret, Settings
from ..models.base import YEAR
from ..runtimes import Limits
from . import peers
from .caller import Caller
from .dispatch import get_row, not_repeatable
from .sandboxes import describe, names_of

MEMORY_MARGIN = 8 << 20  # for the kernel's own structures


async def change(caller: Caller, name: str, changes: Changes) -> SandboxInfo:
    return await edit(caller, name, lambda _: changes)


async def edit(caller: Caller, name: str, decide: Callable[[SandboxInfo], Changes]) -> SandboxInfo:
    """Make changes that depend on the present settings. `decide` runs under the lock."""
    ctx = caller.authorize_use(name)

    async def work() -> SandboxRow:
        row = await get_row(ctx, name)
        changes = decide(describe(ctx, row))
        caller.audit(settings=names_of(changes))
        check_caps(ctx.config, changes)
        values = row.secrets
        if "secrets" in changes.model_fields_set:
            values = encrypt_secrets(ctx.gateway.keys, changes.secrets, row.secrets)
        new = Settings.model_validate(row.settings | changes.given())
        peer_ids = await peers.find_ids(caller, new.network.peers, row)
        columns: dict[str, object] = {"secrets": values, "peer_ids": peer_ids}
        if row.paused_at and "pause_for" in changes.model_fields_set:  # an implied 0 ends no pause
            columns["paused_until"] = row.paused_at + timedelta(seconds=new.pause_for)
        if new.delete_after != settings_of(row).delete_after:
            columns["expiry_from"] = max(now(), deadlines.running_until(row) or now())
        row = await _apply(ctx, row, new, **columns)
        if new.delete_after:
            ctx.expiry_changed.set()
        return row

    return describe(ctx, await ctx.sessions.with_lock(name, work))


async def set_deadline(caller: Caller, name: str, request: DeadlineRequest | None) -> SandboxInfo:
    """Set or move the sandbox's deadline, or with None remove it."""

    def columns(row: SandboxRow) -> dict[str, object]:
        return _begin_deadline(row, request) if request else {"deadline": None, "expiry_from": now()}

    ctx = caller.authorize_use(name)
    caller.audit(action=request.action if request else None)
    return await _change_deadline(ctx, name, columns)


async def set_deadline_length(caller: Caller, name: str, request: DeadlineRequest) -> SandboxInfo:
    """Set the deadline of later runs. The present run keeps its time, or gets this one if it has none."""

    def columns(row: SandboxRow) -> dict[str, object]:
        if row.deadline:
            return {"deadline": row.deadline | dict(request)}
        return _begin_deadline(row, request)

    return await _change_deadline(caller.authorize_use(name), name, columns)


async def extend_deadline(caller: Caller, name: str, seconds: float) -> SandboxInfo:
    """Put off the present run's deadline, if any, up to a year from now. Later runs keep their length."""

    def columns(row: SandboxRow) -> dict[str, object]:
        if not ((deadline := deadlines.deadline_of(row)) and deadline.at):
            return {}
        latest = now() + timedelta(seconds=YEAR)
        return deadlines.ending_at(deadline, min(latest, deadline.at + timedelta(seconds=seconds)))

    return await _change_deadline(caller.authorize_use(name), name, columns)


async def set_secret(caller: Caller, name: str, key: str, secret: Secret | None) -> None:
    """Add or replace one secret, or with None remove it."""
    ctx = caller.authorize_use(name)

    async def work() -> None:
        row = await ctx.db(sandboxes.get, name)
        rules = {other: rule for other, rule in settings_of(row).secrets.items() if other != key}
        values = {other: value for other, value in row.secrets.items() if other != key}
        if secret:
            rules[key] = secret
            values |= encrypt_secrets(ctx.gateway.keys, {key: secret}, row.secrets)
        elif key not in row.settings["secrets"]:
            raise NotFoundError("secret_not_found", f"{name!r} has no secret {key!r}.")
        await _apply(ctx, row, with_secrets(row.settings, rules), secrets=values)

    await ctx.sessions.with_lock(name, work)


@not_repeatable
async def delete_secret(caller: Caller, name: str, key: str) -> None:
    await set_secret(caller, name, key, None)


def _begin_deadline(row: SandboxRow, request: DeadlineRequest) -> dict[str, object]:
    return deadlines.started(request) if row.state == "running" else deadlines.waiting(request)


async def _change_deadline(
    ctx: Context, name: str, columns: Callable[[SandboxRow], dict[str, object]]
) -> SandboxInfo:
    async def work() -> SandboxRow:
        row = await get_row(ctx, name)
        await ctx.ping_store()
        row = await ctx.db(sandboxes.update_row, row, published=False, **columns(row))
        if session := ctx.sessions.get(name):
            session.update_from(row)
        ctx.expiry_changed.set()
        return await publish(ctx, row)

    return describe(ctx, await ctx.sessions.with_lock(name, work))


async def _apply(ctx: Context, row: SandboxRow, new: Settings, **columns: object) -> SandboxRow:
    """Store the new settings, with the `columns` that go with them, and pass them to a live session."""
    old = settings_of(row)
    if (old.network.mode == "direct") != (new.network.mode == "direct"):
        detail = "The network mode `direct` is chosen at creation. Fork the sandbox with the mode you want."
        raise InvalidRequestError("invalid_request", detail)
    if new.secrets:
        check_network(ctx.config, new)
    await ctx.ping_store()
    if row.container and limits_of(new) != limits_of(old):
        row = await _set_limits(ctx, row, limits_of(new))
    row = await ctx.db(sandboxes.update_row, row, settings=new.model_dump(), published=False, **columns)
    if session := ctx.sessions.live(row.name):
        session.update_from(row)
        session.next_idle_check = 0
        with suppress(LinkLost):  # the next link configures the guest anyway
            await configure(ctx.gateway, session.link, row, session.id)
    return await publish(ctx, row)


async def _set_limits(ctx: Context, row: SandboxRow, limits: Limits) -> SandboxRow:
    row = await sync_with_runtime(ctx, row)
    if session := ctx.sessions.live(
        row.name
    ):  # cgroup v2 would kill processes to meet a limit that is too low
        held = (await read_status(session.link)).memory_held
        if limits.memory_mb < session.settings.memory_mb and held + MEMORY_MARGIN > limits.memory_mb << 20:
            detail = f"The sandbox uses {held >> 20} MB now, and needs more than that. Stop it first."
            raise ConflictError("memory_in_use", detail)
    if row.container and await ctx.runtime.inspect(row.container):
        await ctx.runtime.set_limits(row.container, limits)
    elif row.container_state == "clean":  # it is on another engine, where it would keep its old limits
        row = await remove_container(ctx, row)
    return row
