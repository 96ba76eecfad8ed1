"""Removing a sandbox's container, and telling a container that is gone from one on another engine."""

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError
from . import states
from .context import Context
from .states import State, state_of


async def remove_container(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Remove the container of a sandbox that is not deleted. This is illegal if it has unsaved files.

    The row is marked first, so that no other daemon starts a session in the container, however late we are.
    """
    if state_of(row) is State.STOPPED:
        return row
    if state_of(row) is not State.REMOVING:
        await ctx.runtime.ping()  # an outage of the engine must not cost the kept container
        row = await ctx.db(states.begin_removal, row)
    if row.container:
        await ctx.runtime.remove(row.container)
    return await ctx.db(states.finish_removal, row)


def was_made_elsewhere(ctx: Context, row: SandboxRow) -> bool:
    """Whether the row names another engine than the one that the daemon last saw."""
    return row.engine not in (None, ctx.runtime.engine, *ctx.config.gone_engines)


async def is_elsewhere(ctx: Context, row: SandboxRow) -> bool:
    """Whether a container that was not found is on another engine. This asks the engine for its id again."""
    await ctx.runtime.identify()
    return was_made_elsewhere(ctx, row)


async def record_engine(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Record that the container was found on this engine, and clear an error that said it was elsewhere."""
    was_reported = row.save_error == str(other_engine(row))
    if row.engine == ctx.runtime.engine and not was_reported:
        return row
    await ctx.runtime.identify()
    error = None if was_reported else row.save_error
    return await ctx.db(sandboxes.update_row, row, engine=ctx.runtime.engine, save_error=error)


def other_engine(row: SandboxRow) -> ConflictError:
    """Make the error for a container on another engine. `save_error` stores its text, which is compared."""
    return ConflictError(
        "other_engine",
        f"The newest files of {row.name!r} are in a container on another engine ({row.engine}). "
        "Start the daemon against that engine. If that engine is gone for good, start the daemon with "
        f"SANDBOXD_GONE_ENGINES={row.engine}, and the sandbox returns to its last snapshot.",
    )
