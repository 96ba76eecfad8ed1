"""Reading a container's filesystem into a tree."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from .. import allocator
from ..errors import ServerError
from ..guest.wire import Channel, LinkLost
from ..link import Link
from .intake import Intake
from .repository import Repository
from .spool import Spool
from .writer import Writer

STALL_SECONDS = 1800  # a guest says nothing while it scans, or reads through a hole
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
    pulse: str | None = None
    """Set if nothing ran meanwhile. While the guest reports the same, nothing has changed since."""


async def capture(
    link: Link,
    repository: Repository,
    base: Base,
    processes: Processes = "gone",
    spool_in: Path | None = None,
) -> Captured:
    """Raises the error `no_listing` if the guest cannot compare with `base`.

    With no tree to compare with it reads everything, and relies on nothing in the store unchecked.
    """
    listing = await repository.threads(repository.read_one, base.listing) if base.listing else b""
    intake = Intake(repository, base.tree)
    with closing(Spool(spool_in)) as spool:
        with link.channel(
            "capture", base=base.tree, listing_size=len(listing), restored=base.restored, processes=processes
        ) as channel:
            for start in range(0, len(listing), 1 << 20):
                await channel.send(listing[start : start + (1 << 20)])
            while (message := await _receive(channel)) is not None:
                if processes == "frozen":  # not the repository's threads, which a slow store may hold
                    await asyncio.to_thread(spool.add, message)
                else:
                    await repository.threads(intake.take, message)
            pulse = (await channel.result()).get("pulse")
        async for message in repository.threads.iterate(iter(spool)):
            await repository.threads(intake.take, message)
    tree, root = await repository.threads(intake.finish)
    captured = Captured(tree, root.size, intake.writer.stored_bytes, str(pulse)[:64] if pulse else None)
    del intake
    await repository.threads(allocator.trim)
    return captured


async def store_listing(link: Link, repository: Repository) -> str:
    """Keep the listing of the last capture as a blob. Only guests ever read it."""
    listing = bytearray()
    with link.channel("send_listing") as channel:
        while (message := await _receive(channel)) is not None:
            listing += message
            if len(listing) > MAX_LISTING:
                raise ServerError("guest_failed", "The image has too many files.")
    writer = Writer(repository, mend=True)
    blob = await repository.threads(writer.add, bytes(listing))
    await repository.threads(writer.flush)
    return blob


async def _receive(channel: Channel) -> bytes | None:
    try:
        async with asyncio.timeout(STALL_SECONDS):
            return await channel.receive()
    except TimeoutError:
        raise LinkLost(f"the guest was silent for {STALL_SECONDS} s") from None
