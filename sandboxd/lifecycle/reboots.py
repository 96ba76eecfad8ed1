"""Recognising a container whose files a power cut may have truncated.

A restore and a stop do not wait for the disk. Each records a sync token in the database instead: the
machine's boot id and a random part. Soon after a wake the guest syncs, and then stores the token. A container
that lacks its token after a reboot is not trusted, and the sandbox is restored from its head.
"""

import secrets
from datetime import timedelta

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow, now
from ..errors import UnavailableError
from ..link import Link
from ..snapshots.capture import Base, capture
from .context import Context
from .handshake import GuestStatus
from .publish import publish
from .snapshot import copy_snapshot, head_is_damaged, write_manifest

KEEP_ASIDE = timedelta(days=30)


class UnsyncedError(UnavailableError):
    """The container is not trusted. The wake removes it, and restores the head instead."""


def new_sync_token(status: GuestStatus) -> str | None:
    return f"{status.boot}/{secrets.token_hex(4)}" if status.boot else None


async def check_synced(ctx: Context, row: SandboxRow, link: Link, status: GuestStatus) -> None:
    """Raise UnsyncedError if a restarted container is not trusted, unless the head is damaged too."""
    token = row.sync_token
    trusted = not token or token == status.synced or token.partition("/")[0] == status.boot
    if trusted or await head_is_damaged(ctx, row):
        return
    if row.container_state == "dirty":
        await _set_aside(ctx, row, link)
    detail = "The machine restarted before the container's files were on disk."
    raise UnsyncedError("engine_unavailable", detail)


async def _set_aside(ctx: Context, row: SandboxRow, link: Link) -> None:
    """Save an untrusted container's files as a snapshot that is never the head, since some may be wanted.

    A copy of the head follows, so that the newest snapshot is the trusted one.
    """
    assert row.head
    with ctx.repository.gc_barrier.job():
        head = await ctx.db(snapshots.get, row.head)
        files = await capture(link, ctx.repository, Base(None))
        until = now() + KEEP_ASIDE
        aside = await write_manifest(ctx, row, files, head.base, "recovered", now(), keep_until=until)
        trusted = await copy_snapshot(ctx, row, head, "rollback")
        row = await ctx.db(sandboxes.commit, row, trusted.row(None), aside.row(None))
    await publish(ctx, row)
