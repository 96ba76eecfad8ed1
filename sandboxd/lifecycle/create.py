"""Making a new sandbox, from an image or from a snapshot."""

import asyncio
import secrets
from contextlib import suppress

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow
from ..errors import ConflictError, InvalidRequestError, SandboxdError
from ..models import Settings
from . import delete
from . import wake as waking
from .admission import admit
from .context import Context
from .copying import copy
from .networking import check_network, encrypt
from .pool import PAUSE
from .snapshot import publish, write_record


def name_taken(name: str) -> ConflictError:
    return ConflictError("name_taken", f"There is a sandbox named {name!r} already.")


async def create(
    ctx: Context, name: str, settings: Settings, *, wake: bool, fork_of: SandboxRow | None = None
) -> SandboxRow:
    await ctx.disks.check_reserve()
    check_network(ctx, settings)
    values = encrypt(ctx, settings.secrets, fork_of.secrets if fork_of else {})
    await ctx.ping_store()
    set_up = fork_of.set_up if fork_of else not (settings.source or settings.on_create)
    row = SandboxRow(id=secrets.token_hex(8), name=name, secrets=values, set_up=set_up)
    reason = "fork" if fork_of else "template"
    if settings.from_snapshot:
        with ctx.repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, settings.from_snapshot)
            if settings.image not in (None, source.image["name"]):
                raise InvalidRequestError(
                    "invalid_request", "A snapshot brings its own image. Leave out `image`."
                )
            row.image, row.settings = source.image, settings.model_dump() | {"image": source.image["name"]}
            row = await ctx.db(sandboxes.add, row, (await copy(ctx, row, source, reason)).row(None))
    else:
        image = await ctx.runtime.pull_image(settings.image or ctx.config.image or ctx.runtime.default_image)
        row.image, row.settings = image.model_dump(), settings.model_dump() | {"image": image.name}
        row = await ctx.db(sandboxes.add, row, None)
    try:
        if wake and row.set_up:
            return await _wake_and_publish(ctx, row)
        row = await publish(ctx, row)
        return await waking.wake(ctx, row, admit) if wake else row
    except Exception:
        with suppress(SandboxdError):  # leave no container, and the name free
            row = await delete.mark_deleted(ctx, await ctx.db(sandboxes.get, name), purge=True)
            await delete.finish_deleting(ctx, row)
        raise


async def _wake_and_publish(ctx: Context, row: SandboxRow) -> SandboxRow:
    """At the same time: with no set-up to run, a wake changes nothing that the store's record holds."""
    writing = ctx.keep(write_record(ctx, row))
    try:
        row = await waking.wake(ctx, row, admit)
    finally:
        await asyncio.wait([writing])
    with suppress(SandboxdError):  # others may have used it by now, so it stays. Reconciliation publishes it.
        writing.result()
        ctx.in_background(f"note the record of {row.name}", _note_published(ctx, row))
    return row


async def _note_published(ctx: Context, row: SandboxRow) -> None:
    """No caller waits for this: without it, the same record is only written again."""
    await asyncio.sleep(PAUSE)
    await ctx.db(sandboxes.mark_published, row)
