"""Creating a sandbox, from an image, a snapshot or a template."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress

from ..db import sandboxes, snapshots, templates
from ..db.database import Transaction
from ..db.tables import SandboxRow, SnapshotRow, TemplateRow, now
from ..errors import SandboxdError
from ..models import Settings
from ..snapshots.capture import Captured
from .context import Context
from .delete import begin_deletion, finish_deletion
from .pool import BACKGROUND_DELAY
from .publish import publish, write_record
from .settings import check_network, encrypt_secrets
from .snapshot import copy_snapshot, write_manifest
from .wake import wake


async def create(
    ctx: Context,
    name: str,
    settings: Settings,
    peer_ids: dict[str, str],
    *,
    start: bool,
    fork_of: SandboxRow | None = None,
    template: TemplateRow | None = None,
    columns: Mapping[str, object] | None = None,
) -> SandboxRow:
    """Add a STOPPED sandbox with these other `columns`, and wake it if `start`. A failure leaves nothing."""
    await ctx.disks.check_reserve()
    check_network(ctx.config, settings)
    values = encrypt_secrets(ctx.gateway.keys, settings.secrets, fork_of.secrets if fork_of else {})
    await ctx.ping_store()
    set_up = fork_of.set_up if fork_of else not (settings.source or settings.on_create)
    columns = {**(columns or {}), "secrets": values, "peer_ids": peer_ids, "set_up": set_up}
    row = SandboxRow(id=secrets.token_hex(8), name=name, **columns)
    if template:
        row.image, row.settings = template.image, settings.model_dump() | {"image": template.image["name"]}
        row.template = {"id": template.id, "added_bytes": template.added_bytes}
        with ctx.repository.gc_barrier.job():
            files = Captured(template.tree, template.size_bytes, 0)
            head = await write_manifest(ctx, row, files, template.base, "template", now())
            row = await ctx.db(_add_from_template, row, head.row(None), template.id)
    elif settings.from_snapshot:
        row.template = fork_of.template if fork_of else None
        with ctx.repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, settings.from_snapshot)
            row.image, row.settings = source.image, settings.model_dump() | {"image": source.image["name"]}
            head = await copy_snapshot(ctx, row, source, "fork" if fork_of else "template")
            row = await ctx.db(sandboxes.add, row, head.row(None))
    else:
        image = await ctx.runtime.pull_image(settings.image or ctx.config.image or ctx.runtime.default_image)
        row.image, row.settings = image.model_dump(), settings.model_dump() | {"image": image.name}
        row = await ctx.db(sandboxes.add, row, None)
    if settings.delete_after:
        ctx.expiry_changed.set()
    try:
        if start and row.set_up:
            return await _wake_and_publish(ctx, row)
        row = await publish(ctx, row)
        return await wake(ctx, row) if start else row
    except Exception:
        with suppress(SandboxdError):
            row = await begin_deletion(
                ctx, await ctx.db(sandboxes.get, name), purge=True, reason="not_created"
            )
            await finish_deletion(ctx, row)
        raise


def _add_from_template(db: Transaction, row: SandboxRow, head: SnapshotRow, template_id: str) -> SandboxRow:
    templates.get_by_id(db, template_id)  # if it is gone, its files may have been collected
    return sandboxes.add(db, row, head)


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
