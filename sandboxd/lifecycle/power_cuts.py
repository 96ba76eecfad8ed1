"""Recognising a container whose files a power cut may have truncated.

A restore and a stop do not wait for the disk. Each records a sync token instead: the machine's boot id and a
random part. Soon after a wake the guest syncs, and then stores the token. A container that lacks its token
after a reboot is not trusted, and the sandbox is restored from its head.
"""

import secrets

from ..db.tables import Sandbox
from ..errors import UnavailableError
from .session import Status


class Unsynced(UnavailableError):
    """Such a container is treated as one that does not start."""


def unsynced() -> Unsynced:
    return Unsynced("engine_unavailable", "The machine restarted before the container's files were on disk.")


def new_token(status: Status) -> str | None:
    return f"{status.boot}/{secrets.token_hex(4)}" if status.boot else None


def is_unsynced(row: Sandbox, status: Status) -> bool:
    token = row.sync_token
    return bool(token and token != status.synced and token.partition("/")[0] != status.boot)
