"""What callers do to a sandbox as a whole."""

from contextlib import suppress
from typing import NamedTuple

from ..db import sandboxes
from ..db.tables import Sandbox
from ..errors import CommandInterruptedError
from ..guest.wire import LinkLost
from ..link import Sealed
from ..models import Changes, Settings
from . import deleting, stopping, waking
from .capacity import admit
from .context import Context
from .creating import create
from .saving import publish
from .session import configure, limits_of, settings_of
from .work import using


class Opened(NamedTuple):
    row: Sandbox
    created: bool
    ignored_settings: list[str]


async def get_or_create(ctx: Context, name: str, settings: Settings, *, wake: bool) -> Opened:
    async def work() -> Opened:
        if not (row := await ctx.db(sandboxes.find, name)):
            return Opened(await create(ctx, name, settings, wake=wake), True, [])
        return existing(await waking.wake(ctx, row, admit) if wake else row)

    def existing(row: Sandbox) -> Opened:
        in_force = settings_of(row).model_dump()
        given = {
            key: value
            for key, value in settings.given().items()
            if value or key not in ("image", "from_snapshot")
        }
        return Opened(row, False, [key for key, value in given.items() if value != in_force[key]])

    if wake and (session := ctx.live(name)):  # without the lock, which a snapshot may hold
        with suppress(LinkLost, Sealed, CommandInterruptedError), using(session) as link:
            await link.call("use")
            if row := await ctx.db(sandboxes.find, name):
                return existing(row)
    return await ctx.exclusively(name, work)


async def change(ctx: Context, name: str, changes: Changes) -> Sandbox:
    async def work() -> Sandbox:
        row = await ctx.db(sandboxes.get, name)
        old = settings_of(row)
        new = Settings.model_validate(row.settings | changes.given())
        await ctx.ping_store()
        if row.container and limits_of(new) != limits_of(old) and await ctx.runtime.inspect(row.container):
            await ctx.runtime.set_limits(row.container, limits_of(new))
        row = await ctx.db(sandboxes.advance, row, settings=new.model_dump(), published=False)
        if session := ctx.live(name):
            session.settings, session.leave_until = new, 0
            with suppress(LinkLost):  # then the next link brings the news
                await configure(session.link, row, session.id)
        return await publish(ctx, row)

    return await ctx.exclusively(name, work)


async def stop(ctx: Context, name: str, *, evict: bool) -> Sandbox:
    async def work() -> Sandbox:
        row = await stopping.stop(ctx, await ctx.db(sandboxes.get, name), "stopped")
        return await stopping.evict(ctx, row) if evict and row.state == "stopped" else row

    return await ctx.exclusively(name, work)


async def delete(ctx: Context, name: str, *, purge: bool) -> None:
    async def work() -> None:
        await deleting.delete(ctx, await ctx.db(sandboxes.get, name), purge=purge)

    await ctx.exclusively(name, work)
