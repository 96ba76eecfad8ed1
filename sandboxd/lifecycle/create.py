"""Creating a sandbox, from an image or from a snapshot."""

import asyncio
import secrets
from contextlib import suppress

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow
from ..errors import InvalidRequestError, SandboxdError
from ..models import Settings
from .context import Context
from .delete import begin_deletion, finish_deletion
from .pool import BACKGROUND_DELAY
from .publish import publish, write_record
from .settings import check_network, encrypt_secrets
from .snapshot import copy_snapshot
from .wake import wake


async def create(
    ctx: Context,
    name: str,
    settings: Settings,
    peer_ids: dict[str, str],
    *,
    start: bool,
    fork_of: SandboxRow | None = None,
) -> SandboxRow:
    """Add a STOPPED sandbox, and wake it if `start`. A failure leaves nothing behind."""
    await ctx.disks.check_reserve()
    check_network(ctx.config, settings)
    values = encrypt_secrets(ctx.gateway.keys, settings.secrets, fork_of.secrets if fork_of else {})
    await ctx.ping_store()
    set_up = fork_of.set_up if fork_of else not (settings.source or settings.on_create)
    row = SandboxRow(id=secrets.token_hex(8), name=name, secrets=values, peer_ids=peer_ids, set_up=set_up)
    if settings.from_snapshot:
        with ctx.repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, settings.from_snapshot)
            if settings.image not in (None, source.image["name"]):
                detail = "A snapshot brings its own image. Leave out `image`."
                raise InvalidRequestError("invalid_request", detail)
            row.image, row.settings = source.image, settings.model_dump() | {"image": source.image["name"]}
            head = await copy_snapshot(ctx, row, source, "fork" if fork_of else "template")
            row = await ctx.db(sandboxes.add, row, head.row(None))
    else:
        image = await ctx.runtime.pull_image(settings.image or ctx.config.image or ctx.runtime.default_image)
        row.image, row.settings = image.model_dump(), settings.model_dump() | {"image": image.name}
        row = await ctx.db(sandboxes.add, row, None)
    try:
        if start and row.set_up:
            return await _wake_and_publish(ctx, row)
        row = await publish(ctx, row)
        return await wake(ctx, row) if start else row
    except Exception:
        with suppress(SandboxdError):
            row = await begin_deletion(ctx, await ctx.db(sandboxes.get, name), purge=True)
            await finish_deletion(ctx, row)
        raise


async def _wake_and_publish(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Wake and publish at the same time. Without a set-up, a wake changes nothing that the record has."""
    writing = ctx.tasks.spawn(write_record(ctx, row))
    try:
        row = await wake(ctx, row)
    finally:
        await asyncio.wait([writing])
    # If the write failed, the sandbox stays, since others may have used it. Reconciliation publishes it.
    with suppress(SandboxdError):
        writing.result()
        ctx.tasks.background(f"mark {row.name} as published", _mark_published(ctx, row))
    return row


async def _mark_published(ctx: Context, row: SandboxRow) -> None:
    """No caller waits for this. If it never happens, the same record is only written again."""
    await asyncio.sleep(BACKGROUND_DELAY)
    await ctx.db(sandboxes.mark_published, row)
