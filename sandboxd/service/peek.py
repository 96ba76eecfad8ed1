"""Reading from a sandbox without waking it or resetting its idle timer."""

from ..db import sandboxes, snapshots
from ..guest.protocol.wire import Json
from ..lifecycle import Context
from ..lifecycle.recover import recover
from ..lifecycle.sessions import Session


async def running_session(ctx: Context, name: str) -> Session | None:
    """Return the session of a running sandbox, or None if it is stopped.

    If the link is down this reconnects, and restarts a crashed container as reconciliation would.
    """

    async def reconnect() -> None:
        if (row := await ctx.db(sandboxes.get, name)).state == "running":
            await recover(ctx, row)

    if not ctx.sessions.live(name) and (await ctx.db(sandboxes.get, name)).state == "running":
        await ctx.sessions.with_lock(name, reconnect)
    return ctx.sessions.live(name)


async def peek(ctx: Context, name: str, op: str, **arguments: object) -> Json | None:
    """Run one of the guest's operations. Returns None if the sandbox is stopped."""
    session = await running_session(ctx, name)
    return await session.link.call(op, looking=True, **arguments) if session else None


async def head_tree(ctx: Context, name: str) -> str | None:
    head = (await ctx.db(sandboxes.get, name)).head
    return (await ctx.db(snapshots.get, head)).tree if head else None
