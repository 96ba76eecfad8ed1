"""What callers do to a sandbox as a whole."""

import secrets
from contextlib import suppress
from typing import NamedTuple

from ..db import sandboxes
from ..db.tables import Sandbox
from ..errors import SandboxdError
from ..guest.wire import LinkLost
from ..link import Sealed
from ..models import Changes, Settings
from . import deleting, stopping, waking
from .capacity import admit
from .context import Context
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
            return Opened(await _create(ctx, name, settings, wake), True, [])
        if wake and (session := ctx.live(name)):
            with suppress(LinkLost, Sealed), using(session):
                await session.link.call("use")
        if wake:
            row = await waking.wake(ctx, row, admit)
        given, in_force = settings.model_dump(exclude_unset=True), settings_of(row).model_dump()
        ignored = [
            key for key, value in given.items() if value != in_force[key] and (key != "image" or value)
        ]
        return Opened(row, False, ignored)

    return await ctx.exclusively(name, work)


async def change(ctx: Context, name: str, changes: Changes) -> Sandbox:
    async def work() -> Sandbox:
        row = await ctx.db(sandboxes.get, name)
        old = settings_of(row)
        new = old.model_copy(update=changes.model_dump(exclude_unset=True))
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


async def delete(ctx: Context, name: str) -> None:
    async def work() -> None:
        await deleting.delete(ctx, await ctx.db(sandboxes.get, name))

    await ctx.exclusively(name, work)


async def _create(ctx: Context, name: str, settings: Settings, wake: bool) -> Sandbox:
    await ctx.ping_store()
    reference = settings.image or ctx.config.image or ctx.runtime.default_image
    image = await ctx.runtime.pull_image(reference)
    stored = settings.model_dump() | {"image": reference}
    row = Sandbox(id=secrets.token_hex(8), name=name, settings=stored, image=image.model_dump())
    row = await ctx.db(sandboxes.add, row)
    try:
        row = await publish(ctx, row)
        return await waking.wake(ctx, row, admit) if wake else row
    except Exception:
        with suppress(SandboxdError):  # leave no container, and the name free
            await deleting.finish_deleting(
                ctx, await deleting.mark_deleted(ctx, await ctx.db(sandboxes.get, name))
            )
        raise
