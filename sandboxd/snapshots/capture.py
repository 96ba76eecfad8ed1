"""Reading a container's filesystem into a tree."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import ServerError, TooLargeError
from ..guest.protocol.changes import MESSAGE_SIZE
from ..guest.protocol.wire import Channel
from ..link import Link
from .intake import Intake
from .repository import Repository
from .slots import ExpiringSlot
from .spool import Spool
from .writer import Writer

MAX_LISTING = 128 << 20

Processes = Literal["gone", "frozen", "running"]


class Base(NamedTuple):
    """A tree that the container once held. `listing` is the blob of one, unless the guest has its own."""

    tree: str | None
    listing: str | None = None
    restored: bool = False
    """The listing is the image's, and the guest knows what restoring `tree` changed in it."""


class Captured(NamedTuple):
    tree: str
    size_bytes: int
    stored_bytes: int
    activity_fingerprint: str | None = None
    """Set if nothing ran meanwhile. While the guest reports the same, nothing has changed since."""


async def capture(
    link: Link,
    repository: Repository,
    base: Base,
    processes: Processes = "gone",
    spool_in: Path | None = None,
    slots: asyncio.Semaphore | None = None,
    most_bytes: int | None = None,
) -> Captured:
    """Raises the error `no_listing` if the guest cannot compare with `base`.

    With no tree to compare with it reads everything, and relies on nothing in the store unchecked.
    It takes its turn among `slots`, which bound the daemon's memory.
    """
    intake = Intake(repository, base.tree)
    async with ExpiringSlot(slots or asyncio.Semaphore()) as turn:
        listing = await repository.threads(repository.read_one, base.listing) if base.listing else b""
        asked = {"base": base.tree, "listing_size": len(listing), "restored": base.restored}
        with closing(Spool(spool_in)) as spool:
            with link.channel("capture", processes=processes, **asked) as channel:
                with turn.waiting():
                    for start in range(0, len(listing), 1 << 20):
                        await channel.send(listing[start : start + (1 << 20)])
                async for message in _messages(channel, turn, most_bytes):
                    if processes == "frozen":  # needs no turn, nor threads that a slow store may hold
                        await asyncio.to_thread(spool.add, message)
                    else:
                        await turn.take()
                        await repository.threads(intake.take, message)
                pulse = (await channel.result()).get("pulse")
            await turn.take()
            async for message in repository.threads.iterate(iter(spool)):
                await repository.threads(intake.take, message)
        tree, root = await repository.threads(intake.finish)
    return Captured(tree, root.size, intake.writer.stored_bytes, str(pulse)[:64] if pulse else None)


async def store_stat_cache(link: Link, repository: Repository) -> str:
    """Keep the listing of the last capture as a blob. Only guests ever read it."""
    listing = bytearray()
    with link.channel("send_listing") as channel:
        while (message := await channel.receive()) is not None:
            listing += message
            if len(listing) > MAX_LISTING:
                raise ServerError("guest_failed", "The image has too many files.")
    writer = Writer(repository, mend=True)
    blob = await repository.threads(writer.add, bytes(listing))
    await repository.threads(writer.flush)
    return blob


async def _messages(channel: Channel, turn: ExpiringSlot, most_bytes: int | None) -> AsyncIterator[bytes]:
    """Only the last is short, so a bound on their bytes is one on their number."""
    size, short = 0, False
    while True:
        with turn.waiting():
            if (message := await channel.receive()) is None:
                return
        if short:
            raise ServerError("guest_failed", "The guest sent a snapshot in pieces that are too small.")
        size, short = size + len(message), len(message) < MESSAGE_SIZE
        if most_bytes and size > most_bytes:
            detail = "The changes are far more than the sandbox's `disk_mb`. Delete files, or raise that."
            raise TooLargeError("snapshot_too_large", detail)
        yield message
