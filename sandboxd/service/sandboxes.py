"""What callers do to a sandbox as a whole."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from ..db import sandboxes, snapshots
from ..db.sandboxes import NamePatterns
from ..db.tables import SandboxRow
from ..errors import CommandInterruptedError, ConflictError, InvalidRequestError, NotFoundError
from ..guest.protocol.wire import LinkLost
from ..lifecycle import delete as deleting
from ..lifecycle import settings as caps
from ..lifecycle import setup
from ..lifecycle import stop as stopping
from ..lifecycle import wake as waking
from ..lifecycle.admission import admit
from ..lifecycle.context import Context
from ..lifecycle.create import create, name_taken
from ..lifecycle.cutting import cut_off
from ..lifecycle.networking import check_network, encrypt, with_secrets
from ..lifecycle.recover import remove_container, settle
from ..lifecycle.sessions import Status, configure, limits_of, settings_of
from ..lifecycle.snapshot import publish
from ..link import Sealed, parse
from ..models import Changes, Secret, Settings
from ..runtimes import Limits
from .dispatch import using

MEMORY_MARGIN = 8 << 20  # for the kernel's own structures


class Opened(NamedTuple):
    row: SandboxRow
    created: bool
    ignored_settings: list[str]


async def get_or_create(
    ctx: Context, name: str, settings: Settings, reach: NamePatterns, *, wake: bool, only_new: bool
) -> Opened:
    """A template must be within `reach`."""

    async def work() -> Opened:
        if not (row := await ctx.db(sandboxes.find, name)):
            caps.check_resources(ctx, settings)
            image = settings.image
            if settings.from_snapshot:
                image = (await ctx.db(snapshots.get, settings.from_snapshot, reach)).image["name"]
            caps.check_image(ctx, image)
            return Opened(await create(ctx, name, caps.lowered(ctx, settings), wake=wake), True, [])
        if only_new:
            raise name_taken(name)
        return existing(await waking.wake(ctx, row, admit) if wake else row)

    def existing(row: SandboxRow) -> Opened:
        in_force = settings_of(row).model_dump()
        given = {
            key: value
            for key, value in settings.given().items()
            if value or key not in ("image", "from_snapshot", "source", "on_create")
        }
        ignored = [key for key, value in given.items() if value != in_force[key]]
        decrypt = ctx.gateway.keys.decrypt
        if any(
            rule.value not in (None, decrypt(rule, row.secrets.get(key)))
            for key, rule in settings.secrets.items()
        ):
            ignored += ["secrets"] * ("secrets" not in ignored)
        return Opened(row, False, ignored)

    if wake and not only_new and (session := ctx.ready(name)):  # without the lock, which a snapshot may hold
        with suppress(LinkLost, Sealed, CommandInterruptedError), using(session) as link:
            await link.call("use")
            if row := await ctx.db(sandboxes.find, name):
                return existing(row)
    return await ctx.exclusively(name, work)


async def change(ctx: Context, name: str, changes: Changes) -> SandboxRow:
    async def work() -> SandboxRow:
        row = await ctx.db(sandboxes.get, name)
        caps.check_resources(ctx, changes)
        given = "secrets" in changes.model_fields_set
        values = encrypt(ctx, changes.secrets, row.secrets) if given else row.secrets
        return await _apply(ctx, row, Settings.model_validate(row.settings | changes.given()), values)

    return await ctx.exclusively(name, work)


async def change_secret(ctx: Context, name: str, key: str, secret: Secret | None) -> None:
    async def work() -> None:
        row = await ctx.db(sandboxes.get, name)
        rules = {other: rule for other, rule in settings_of(row).secrets.items() if other != key}
        values = {other: value for other, value in row.secrets.items() if other != key}
        if secret:
            rules, values = rules | {key: secret}, values | encrypt(ctx, {key: secret}, row.secrets)
        elif key not in row.settings["secrets"]:
            raise NotFoundError("secret_not_found", f"{name!r} has no secret {key!r}.")
        await _apply(ctx, row, with_secrets(row.settings, rules), values)

    await ctx.exclusively(name, work)


async def stop(ctx: Context, name: str, *, evict: bool) -> SandboxRow:
    async def work() -> SandboxRow:
        row = await stopping.stop(ctx, await ctx.db(sandboxes.get, name), "stopped")
        return await stopping.evict(ctx, row) if evict and row.state == "stopped" else row

    return await ctx.exclusively(name, work)


async def delete(ctx: Context, name: str, *, purge: bool) -> None:
    cut_short = False

    async def keep_cutting() -> None:
        """A set-up holds the lock, and its next step may not have begun yet."""
        nonlocal cut_short
        while True:
            if (session := ctx.live(name)) and not session.set_up:
                cut_short = True
                await setup.cut_short(session)
            await asyncio.sleep(0.1)

    async def work() -> None:
        cutting.cancel()
        unblocking.cancel()
        row = await ctx.db(sandboxes.find, name)
        if row or not cut_short:  # a set-up that fails deletes it
            await deleting.delete(ctx, row or await ctx.db(sandboxes.get, name), purge=purge)

    cutting, unblocking = ctx.keep(keep_cutting()), ctx.keep(cut_off(ctx, name))
    try:
        await ctx.exclusively(name, work)
    finally:
        cutting.cancel()
        unblocking.cancel()


async def _set_limits(ctx: Context, row: SandboxRow, limits: Limits) -> SandboxRow:
    row = await settle(ctx, row)
    if session := ctx.live(row.name):  # cgroup v2 would take a lower limit, and kill processes to meet it
        held = parse(Status, await session.link.call("status")).memory_held
        if limits.memory_mb < session.settings.memory_mb and held + MEMORY_MARGIN > limits.memory_mb << 20:
            detail = f"The sandbox uses {held >> 20} MB now, and needs more than that. Stop it first."
            raise ConflictError("memory_in_use", detail)
    if row.container and await ctx.runtime.inspect(row.container):
        await ctx.runtime.set_limits(row.container, limits)
    elif row.holds == "clean":  # on another engine, where it would keep its old limits
        row = await remove_container(ctx, row)
    return row


async def _apply(ctx: Context, row: SandboxRow, new: Settings, values: dict[str, str]) -> SandboxRow:
    old = settings_of(row)
    if (old.network.mode == "direct") != (new.network.mode == "direct"):
        detail = "The network mode `direct` is chosen at creation. Fork the sandbox with the mode you want."
        raise InvalidRequestError("invalid_request", detail)
    if new.secrets:
        check_network(ctx, new)
    await ctx.ping_store()
    if row.container and limits_of(new) != limits_of(old):
        row = await _set_limits(ctx, row, limits_of(new))
    row = await ctx.db(sandboxes.advance, row, settings=new.model_dump(), secrets=values, published=False)
    if session := ctx.live(row.name):
        session.follow(row)
        session.leave_until = 0
        with suppress(LinkLost):  # then the next link brings the news
            await configure(ctx.gateway, session.link, row, session.id)
    return await publish(ctx, row)
