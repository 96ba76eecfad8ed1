"""Watching free disk space against SANDBOXD_MIN_FREE_MB. A disk that does not answer in time is skipped."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ..config import Config
from ..errors import DiskFullError
from ..runtimes import Runtime
from ..snapshots.space import free_bytes, update_ballast
from ..threads import Check

TIMEOUT = 2


class Disks:
    def __init__(self, config: Config, store: Path | None, runtime: Runtime) -> None:
        self._min_free_mb, self._runtime = config.min_free_mb, runtime
        self._folders = [folder for folder in (config.data_dir, store) if folder]
        self._ballasts = [Check("ballast", partial(update_ballast, folder)) for folder in self._folders]
        self._free_bytes = cache(lambda folder: Check("free-space", partial(free_bytes, folder)))

    async def below_reserve(self, less: int = 0) -> Path | None:
        """Return a folder of ours or of the engine whose disk is low, or would be with `less` bytes less."""
        for folder in filter(None, (*self._folders, self._runtime.folder)):
            with suppress(TimeoutError):
                free = await self._free_bytes(folder).within(TIMEOUT)
                if free is not None and free - less < self._min_free_mb << 20:
                    return folder
        return None

    async def check_reserve(self) -> None:
        if folder := await self.below_reserve():
            raise DiskFullError(
                "disk_full",
                f"The disk of {folder} has less than {self._min_free_mb} MB free (SANDBOXD_MIN_FREE_MB), "
                "so no sandbox can be created. `sandboxd store usage` shows what deleting others would free.",
            )

    async def update_ballasts(self) -> None:
        """Create or delete the ballast files, which hold space back for deleting when a disk is full."""
        for ballast in self._ballasts:
            with suppress(TimeoutError):
                await ballast.within(TIMEOUT)
