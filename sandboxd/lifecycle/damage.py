"""What is known of damage to a sandbox's head. Its container may then hold the only good copy."""

from ..db import index, snapshots
from ..db.tables import SandboxRow
from ..snapshots.maintenance.references import is_damaged, tree_refs
from .context import Context


async def tree_is_damaged(ctx: Context, tree: str) -> bool:
    return await ctx.repository.threads(is_damaged, ctx.repository, tree_refs([tree]))


async def head_is_damaged(ctx: Context, row: SandboxRow) -> bool:
    # Asked here first, since a slow store may hold the repository's threads.
    if not row.head or not await ctx.db(index.damaged):
        return False
    return await tree_is_damaged(ctx, (await ctx.db(snapshots.get, row.head)).tree)
