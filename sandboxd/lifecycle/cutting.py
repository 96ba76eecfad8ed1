"""Getting a deletion past work that holds the sandbox's lock while it waits for the guest."""

import asyncio

from ..db import sandboxes
from ..errors import CommandInterruptedError
from .context import Context
from .sessions import links_to

GRACE_SECONDS = 10


async def cut_off(ctx: Context, name: str) -> None:
    """Runs until it is cancelled, since each caller that is queued for the lock opens a link of its own."""
    await asyncio.sleep(GRACE_SECONDS)
    await ctx.ping_store()  # without it the deletion would fail, and calls be cut off in vain
    doomed = await ctx.db(sandboxes.get, name)
    while (row := await ctx.db(sandboxes.find, name)) and row.id == doomed.id:
        session = ctx.live(name)  # a link from the pool was opened to another container's name
        for link in links_to(row.container) + ([session.link] if session else []):
            link.close(
                CommandInterruptedError("interrupted", "The call was cut off by the sandbox's deletion.")
            )
        await asyncio.sleep(0.1)
