"""Listings: how every entry looked when its content was that of a given tree.

An entry that still looks the same need not be read again. A listing is filed under its tree's id, and is
true of that tree whether or not the tree was ever committed, so a failed upload cannot hide a change.
Losing one only costs time.
"""

import marshal
import os
import struct
from contextlib import suppress

from . import cgroup
from .layout import LOCAL

# Directory path -> name -> signature.
Listing = dict[str, dict[str, bytes]]

FOLDER = f"{LOCAL}/listings"
UNSURE = b""  # matches nothing
SIGNATURE = struct.Struct("qqIQ")


class Budget:
    """Keeps a growing listing from running the container out of memory, which would kill processes."""

    def __init__(self) -> None:
        self._entries = 0

    def allows_another(self) -> bool:
        self._entries += 1
        if self._entries % 2000 or (left := cgroup.memory_left()) is None:
            return True
        return left > (8 << 20) + 400 * self._entries  # sorting and saving it take more again


def signature(status: os.stat_result, link: str | None = None) -> bytes:
    packed = SIGNATURE.pack(status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino)
    return packed + link.encode() if link else packed


def stamp() -> int:
    """The present as the filesystem tells it, which lags the clock. Zero if it will not say."""
    try:
        os.makedirs(FOLDER, 0o700, exist_ok=True)
        os.utime(FOLDER)
        return os.stat(FOLDER).st_ctime_ns
    except OSError:
        return 0


def load(tree: str) -> Listing | None:
    try:
        with open(f"{FOLDER}/{tree}", "rb") as file:
            listing = marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None
    return listing if isinstance(listing, dict) else None


def save(tree: str, listing: Listing, keep: list[str]) -> None:
    """File `listing` under `tree`, and drop all others but those in `keep`."""
    with suppress(OSError):
        os.makedirs(FOLDER, 0o700, exist_ok=True)
        for name in set(os.listdir(FOLDER)) - {tree, *keep}:
            os.unlink(f"{FOLDER}/{name}")
        with open(f"{FOLDER}/new", "wb") as file:
            file.write(marshal.dumps(listing))
        os.replace(f"{FOLDER}/new", f"{FOLDER}/{tree}")
