"""Copies a guest's failure log into the daemon's log."""

import asyncio
import logging
from contextlib import suppress

from ..errors import SandboxdError
from ..guest.protocol.wire import MAX_FAILURE_LENGTH, MAX_FAILURES, LinkLost
from .link import Link

log = logging.getLogger(__name__)

SECONDS_PER_ENTRY = 10  # after the first MAX_FAILURES, so that no guest can flood the log


async def relay_failures(link: Link, name: str) -> None:
    """Log the guest's failures until the link ends.

    A guest that predates this operation refuses it, which is ignored.
    """
    count = 0
    with suppress(LinkLost, SandboxdError), link.channel("read_failures") as channel:
        while (entry := await channel.receive()) is not None:
            log.error("%s: its guest reports: %s", name, entry[:MAX_FAILURE_LENGTH].decode(errors="replace"))
            count += 1
            if count > MAX_FAILURES:
                await asyncio.wait([link.lost], timeout=SECONDS_PER_ENTRY)
                if not link.is_open:
                    return
