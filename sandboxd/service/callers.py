"""Who last used a sandbox, so that a caller can tell whether it has had it to itself."""

from ..db import sandboxes
from ..lifecycle.context import Context


async def note(ctx: Context, name: str, caller: str) -> None:
    """Before a call that may change files. Only a change of caller costs a write."""
    if (session := ctx.sessions.get(name)) and session.caller == caller:
        return
    async with ctx.changing_caller:
        if await ctx.db(sandboxes.set_caller, name, caller):
            await ctx.peers.announce(name)
        if session := ctx.sessions.get(name):
            session.caller = caller
