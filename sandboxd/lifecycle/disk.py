"""The reserve of free disk."""

from pathlib import Path

from ..errors import DiskFullError
from ..snapshots.space import free_bytes
from .context import Context


def below_reserve(ctx: Context) -> Path | None:
    """A folder of ours or the engine's whose disk is short of room."""
    for folder in (ctx.config.data_dir, ctx.repository.store.folder, ctx.runtime.folder):
        if (free := free_bytes(folder)) is not None and free < ctx.config.min_free_mb << 20:
            return folder
    return None


def check_reserve(ctx: Context) -> None:
    if folder := below_reserve(ctx):
        raise DiskFullError(
            "disk_full",
            f"The disk of {folder} has less than {ctx.config.min_free_mb} MB free (SANDBOXD_MIN_FREE_MB), "
            "so no sandbox can be created. `sandboxd store usage` shows what deleting others would free.",
        )
