"""Reads a container's files into a tree in the store."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

from pydantic import BaseModel, Field

from ..errors import DiskFullError, ServerError, TooLargeError
from ..guest.protocol.changes import MESSAGE_SIZE
from ..guest.protocol.wire import Channel
from ..link import Link, parse
from ..models import SnapshotStats
from .intake import Intake
from .repository import Repository
from .slots import LARGE_TRANSFER, ExpiringSlot
from .space import check_room
from .writer import Writer

MAX_STAT_CACHE = 128 << 20
SEND_BYTES = 1 << 20

Processes = Literal["gone", "frozen", "running"]
"""What the sandbox's processes are doing during a capture."""


class Base(NamedTuple):
    """A tree that the container held earlier. The guest sends only what has changed since."""

    tree: str | None
    stat_cache: str | None = None
    """The id of a blob that holds the stat cache to compare with. If None, the guest uses its own."""
    restored: bool = False
    """Whether `stat_cache` is the image's, to which the guest applies what restoring `tree` changed."""


class Captured(NamedTuple):
    """The result of a capture: the new tree, the size of its files, and the bytes added to the store."""

    tree: str
    size_bytes: int
    stored_bytes: int
    activity_fingerprint: str | None = None
    """Set if nothing ran during the capture. As long as the guest reports this value, no file has changed."""
    stats: SnapshotStats = SnapshotStats()

    def after(self, earlier: "Captured") -> "Captured":
        """Add the costs of an earlier capture, which this one completes."""
        stats = SnapshotStats(**{key: value + getattr(earlier.stats, key) for key, value in self.stats})
        return self._replace(stored_bytes=self.stored_bytes + earlier.stored_bytes, stats=stats)


class _Reply(BaseModel, allow_inf_nan=False):
    """The guest's result. A guest of version 0.1 gives no figures."""

    pulse: str | None = Field(None, max_length=64)
    entries_visited: int = Field(0, ge=0, lt=2**53)
    bytes_read: int = Field(0, ge=0, lt=2**53)
    frozen_seconds: float = Field(0, ge=0)


async def capture(
    link: Link,
    repository: Repository,
    base: Base,
    processes: Processes = "gone",
    *,
    full: bool = False,
    spool_in: Path | None = None,
    max_bytes: int | None = None,
) -> Captured:
    """Ask the guest what has changed since `base`, store that, and return the new tree.

    Raises the error `no_listing` if the guest has no stat cache for `base`. If `base` has no tree, all files
    are read, and every blob that the store already has of them is checked. With `full`, the guest looks at
    every file, and not only where it saw changes.

    The capture holds a slot, which bounds the daemon's memory. While the processes are frozen, the changes go
    to a temporary file in `spool_in`, so that a slow store does not prolong the freeze.
    """
    intake, lanes, began = Intake(repository, base.tree), repository.captures, time.monotonic()
    sent, taken, step_began = 0, 0, began

    async def take(message: bytes) -> None:
        nonlocal taken, step_began
        if taken <= LARGE_TRANSFER < taken + len(message):
            intake.writer.is_large = True
            await repository.threads(intake.writer.flush)  # so that it holds little memory while it waits
            await slot.move_to(lanes.large)
        taken += len(message)
        await slot.take()
        await repository.threads(intake.take, message)
        if taken > LARGE_TRANSFER:
            await lanes.give_way(step_began)
        step_began = time.monotonic()

    async with ExpiringSlot(lanes.small) as slot:
        stat_cache = b""
        if base.stat_cache:
            stat_cache = await repository.threads(repository.read_one, base.stat_cache)
        request = {"base": base.tree, "listing_size": len(stat_cache), "restored": base.restored}
        with closing(Spool(spool_in)) as spool:
            with link.channel("capture", processes=processes, full=full, **request) as channel:
                with slot.waiting():
                    for start in range(0, len(stat_cache), SEND_BYTES):
                        await channel.send(stat_cache[start : start + SEND_BYTES])
                async for message in _messages(channel, slot, max_bytes):
                    sent += len(message)
                    if processes == "frozen":  # needs no slot, and no thread that a slow store may hold
                        await asyncio.to_thread(spool.add, message)
                    else:
                        await take(message)
                reply = parse(_Reply, await channel.result())
                frozen = min(reply.frozen_seconds, time.monotonic() - began)
            if processes == "frozen":
                async for message in repository.threads.iterate(iter(spool)):
                    await take(message)
        await slot.take()
        tree, root = await repository.threads(intake.finish)
    stats = SnapshotStats(
        entries_visited=reply.entries_visited,
        bytes_read=reply.bytes_read,
        bytes_sent=sent,
        frozen_seconds=frozen,
    )
    return Captured(tree, root.size, intake.writer.stored_bytes, reply.pulse, stats)


async def store_stat_cache(link: Link, repository: Repository) -> str:
    """Store the stat cache of the guest's last capture as a blob, and return its id. Only guests parse it."""
    stat_cache = bytearray()
    with link.channel("send_listing") as channel:
        while (message := await channel.receive()) is not None:
            stat_cache += message
            if len(stat_cache) > MAX_STAT_CACHE:
                raise ServerError("guest_failed", "The image has too many files.")
    writer = Writer(repository, repair=True)
    blob = await repository.threads(writer.add, bytes(stat_cache))
    await repository.threads(writer.flush)
    return blob


async def _messages(channel: Channel, slot: ExpiringSlot, max_bytes: int | None) -> AsyncIterator[bytes]:
    """Yield the guest's messages, and fail once they exceed `max_bytes`.

    Only the last message may be short, so the limit on their bytes also limits their number.
    """
    size, short = 0, False
    while True:
        with slot.waiting():
            if (message := await channel.receive()) is None:
                return
        if short:
            raise ServerError("guest_failed", "The guest sent a snapshot in pieces that are too small.")
        size, short = size + len(message), len(message) < MESSAGE_SIZE
        if max_bytes and size > max_bytes:
            detail = "The changes are far more than the sandbox's `disk_mb`. Delete files, or raise it."
            raise TooLargeError("snapshot_too_large", detail)
        yield message


class Spool:
    """Buffers messages in a temporary file, which has no name and so cannot be left behind by a crash."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lengths: list[int] = []

    def add(self, message: bytes) -> None:
        check_room(self._folder, len(message), is_large=len(self._lengths) * MESSAGE_SIZE > LARGE_TRANSFER)
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            raise DiskFullError("disk_full", f"Cannot write to {self._folder}: {error.strerror}.") from error
        self._lengths.append(len(message))

    def __iter__(self) -> Iterator[bytes]:
        if self._file:
            self._file.seek(0)
            yield from map(self._file.read, self._lengths)

    def close(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
