"""The CPU, memory and disk that sandboxes use now. Reading these never wakes a sandbox."""

import asyncio
from contextlib import suppress

from ..errors import SandboxdError
from ..link import LinkLost, parse
from ..models import Stats
from .caller import Caller
from .dispatch import peek

TIMEOUT = 3


async def get(caller: Caller, name: str) -> Stats:
    figures = await peek(caller.authorize_read(name), name, "stats")
    return parse(Stats, (figures or {}) | {"running": figures is not None})


async def get_many(caller: Caller, names: list[str]) -> dict[str, Stats]:
    """Return stats by name, without the sandboxes that are missing, forbidden or too slow to answer."""
    found = {}

    async def read(name: str) -> None:
        with suppress(SandboxdError, LinkLost, TimeoutError):
            found[name] = await asyncio.wait_for(get(caller, name), TIMEOUT)

    await asyncio.gather(*map(read, set(names)))
    return found
