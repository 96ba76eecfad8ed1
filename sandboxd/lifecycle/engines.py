"""Telling a container that is gone from a container that is on another engine."""

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError
from .context import Context


def was_made_elsewhere(ctx: Context, row: SandboxRow) -> bool:
    """Whether the row names another engine than the one that the daemon last saw."""
    return row.engine not in (None, ctx.runtime.engine, *ctx.config.gone_engines)


async def is_elsewhere(ctx: Context, row: SandboxRow) -> bool:
    """For a container that was not found. Another engine may have taken over the socket since the start."""
    await ctx.runtime.identify()
    return was_made_elsewhere(ctx, row)


async def found_here(ctx: Context, row: SandboxRow) -> SandboxRow:
    """For a container that was found. Record its engine, whose id may have changed, and stop waiting."""
    waited = row.save_error == str(other_engine(row))
    if row.engine == ctx.runtime.engine and not waited:
        return row
    await ctx.runtime.identify()
    error = None if waited else row.save_error
    return await ctx.db(sandboxes.advance, row, engine=ctx.runtime.engine, save_error=error)


def other_engine(row: SandboxRow) -> ConflictError:
    return ConflictError(
        "other_engine",
        f"The newest files of {row.name!r} are in a container on another engine ({row.engine}). "
        "Start the daemon against that engine. If that engine is gone for good, start the daemon with "
        f"SANDBOXD_GONE_ENGINES={row.engine}, and the sandbox returns to its last snapshot.",
    )
