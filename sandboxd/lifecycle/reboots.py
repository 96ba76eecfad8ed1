"""Recognising a container whose files a power cut may have truncated.

A restore and a stop do not wait for the disk. Each records a sync token instead: the machine's boot id and a
random part. Soon after a wake the guest syncs, and then stores the token. A container that lacks its token
after a reboot is not trusted, and the sandbox is restored from its head.
"""

import secrets
from datetime import timedelta

from ..db import sandboxes, snapshots
from ..db.tables import SandboxRow, now
from ..errors import UnavailableError
from ..link import Link
from ..snapshots.capture import Base, capture
from .context import Context
from .copying import copy
from .sessions import Status
from .snapshot import publish, write_manifest

KEEP_ASIDE = timedelta(days=30)


class Unsynced(UnavailableError):
    """Such a container is treated as one that does not start."""


def unsynced() -> Unsynced:
    return Unsynced("engine_unavailable", "The machine restarted before the container's files were on disk.")


def new_token(status: Status) -> str | None:
    return f"{status.boot}/{secrets.token_hex(4)}" if status.boot else None


def is_unsynced(row: SandboxRow, status: Status) -> bool:
    token = row.sync_token
    return bool(token and token != status.synced and token.partition("/")[0] != status.boot)


async def set_aside(ctx: Context, row: SandboxRow, link: Link) -> None:
    """Save an untrusted container's files as a snapshot that is never the head, since some may be wanted.

    A copy of the head follows, so that the newest snapshot is the trusted one.
    """
    assert row.head
    with ctx.repository.gc_barrier.job():
        head = await ctx.db(snapshots.get, row.head)
        files = await capture(link, ctx.repository, Base(None), slots=ctx.captures)
        aside = await write_manifest(
            ctx, row, files, head.base, "recovered", now(), keep_until=now() + KEEP_ASIDE
        )
        trusted = await copy(ctx, row, head, "rollback")
        row = await ctx.db(sandboxes.commit, row, trusted.row(None), aside.row(None))
    await publish(ctx, row)
