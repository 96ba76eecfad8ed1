"""What a daemon does all the time when it is one of several. Both end only with LeaseLostError."""

import asyncio
import time

from ..db.lease import Lease
from ..snapshots.shared_gc_barrier import SharedGcBarrier
from .context import Context

UNUSED_LINK_SECONDS = 60


async def keep_lease(ctx: Context, lease: Lease, guard: SharedGcBarrier) -> None:
    """From the event loop, so that a daemon whose loop hangs loses its lease."""
    while True:
        await asyncio.sleep(lease.seconds / 10)
        await ctx.peers.threads(lease.renew)  # during a long job the guard has nothing to say
        await ctx.peers.threads(guard.turn_over)
        for name, session in list(ctx.sessions.items()):
            unused = not session.calls and time.monotonic() - session.last_used > UNUSED_LINK_SECONDS
            if unused and not (session.keeps or session.orphaned) and not ctx.is_locked(name):
                ctx.release(name)  # each link costs the sandbox a relay


async def follow_others(ctx: Context, lease: Lease) -> None:
    async for name in lease.announcements():
        for each in [name] if name else list(ctx.sessions):
            if each in ctx.sessions:
                ctx.in_background(f"catch up with {each}", ctx.catch_up(each))
