"""Syncs a container's files to disk soon after a wake, and records that it did.

The daemon gives each wake a token. After a reboot, it trusts the files only if the guest has that token.
"""

import asyncio
import os
from functools import cache

from ..protocol.layout import LOCAL
from ..protocol.wire import Channel, Json
from ..state.failures import log
from ..system.concurrency import Workers
from ..system.mounts import sync_to_disk

TOKEN_FILE = f"{LOCAL}/synced"
DELAY_SECONDS = 2  # so that the first commands have the disk to themselves
RETRY_SECONDS = 30


class Syncer:
    def __init__(self) -> None:
        self._worker = Workers(1)  # a sync can take long, and must hold up nothing else
        self._task: asyncio.Task[None] | None = None
        try:
            with open(TOKEN_FILE, errors="replace") as file:
                self.synced: str | None = file.read(200)
        except FileNotFoundError:
            self.synced = None

    def sync_soon(self, token: str | None) -> None:
        if token and token != self.synced:
            if self._task:
                self._task.cancel()
            self._task = asyncio.create_task(self._sync(token))

    async def sync_now(self, channel: Channel, request: Json) -> Json:
        await self._worker.run(sync_to_disk)
        return {}

    async def _sync(self, token: str) -> None:
        await asyncio.sleep(DELAY_SECONDS)
        while self.synced != token:
            try:
                await self._worker.run(_sync_and_record, token)
                self.synced = token
            except OSError:  # such as a full disk
                log.exception("Syncing the files to disk")
                await asyncio.sleep(RETRY_SECONDS)


@cache
def boot_id() -> str:
    """Return an id that changes when the machine restarts."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def _sync_and_record(token: str) -> None:
    sync_to_disk()
    os.makedirs(LOCAL, 0o700, exist_ok=True)
    with open(TOKEN_FILE, "w") as file:
        file.write(token)
    sync_to_disk()
