"""Reserves some disk space, because deleting and garbage collection need a little in order to free more."""

import random
import shutil
from contextlib import suppress
from pathlib import Path

from ..errors import DiskFullError

FLOOR = 32 << 20  # snapshots leave at least this many bytes free
MAX_HEADROOM = 256 << 20
BALLAST = 16 << 20


def free_bytes(folder: Path | None) -> int | None:
    """Return the free space on the folder's disk, or None if there is no folder or it cannot be read."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free if folder else None
    return None


def check_room(folder: Path | None, size: int, *, is_large: bool = False) -> None:
    """Raise DiskFullError if writing `size` bytes would leave less than FLOOR free.

    A large snapshot must leave more, so that one which cannot fit does not take the room of small ones.
    """
    try:
        disk = shutil.disk_usage(folder) if folder else None
    except OSError:
        return
    if disk and disk.free - size < FLOOR + is_large * max(FLOOR, min(MAX_HEADROOM, disk.total // 16)):
        advice = "Free some of it; `sandboxd store usage` shows what would help."
        raise DiskFullError("disk_full", f"The disk of {folder} is full. {advice}")


def update_ballast(folder: Path | None, *, only_release: bool = False) -> None:
    """Create a ballast file while the disk has room, and delete it when the disk is nearly full.

    Other programs can fill the disk to its last byte. Deleting the ballast then makes room to clean up.
    """
    if folder is None or (free := free_bytes(folder)) is None:
        return
    path = folder / "ballast"
    with suppress(OSError):
        if free < BALLAST // 2:
            path.unlink(missing_ok=True)
        elif free > FLOOR + BALLAST and not only_release and not path.exists():
            path.write_bytes(random.randbytes(BALLAST))  # zeros would take no room on some filesystems
