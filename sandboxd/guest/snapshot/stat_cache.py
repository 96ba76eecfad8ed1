"""Listings: how every entry looked when its content was that of a given tree.

An entry that still looks the same need not be read again. A listing is filed under its tree's id, and is
true of that tree whether or not the tree was ever committed, so a failed upload cannot hide a change.
Losing one only costs time.
"""

import marshal
import os
import struct
from collections import Counter
from contextlib import suppress
from typing import Any

from ..protocol.layout import STAT_CACHES
from ..protocol.wire import Refusal
from ..system import cgroup

# Directory path -> name -> signature.
StatCache = dict[str, dict[str, bytes]]

LOADED_FACTOR = 5
UNKNOWN = b""  # matches nothing
SIGNATURE = struct.Struct("qqIQ")
AS_IN_IMAGE = b"="  # after the signature of a directory that looks as it does in the image


class MemoryBudget:
    """Keeps a growing listing from running the container out of memory, which would kill processes."""

    def __init__(self) -> None:
        self._needed = self._checked = 0

    def allows(self, count: int, characters: int) -> bool:
        """Whether there is room to list, sort and save `count` more paths of that total length."""
        self._needed += 400 * count + 3 * characters
        if self._needed - self._checked < 1 << 19:
            return True
        self._checked = self._needed
        return _has_room(self._needed)

    def spend(self, count: int, characters: int) -> None:
        if not self.allows(count, characters):
            raise _out_of_memory()


def check_room_to_load(size: int) -> None:
    """A listing takes several times its stored size in memory."""
    if not _has_room(LOADED_FACTOR * size):
        raise _out_of_memory()


def _has_room(size: int) -> bool:
    return (left := cgroup.memory_left()) is None or left > (8 << 20) + size


def _out_of_memory() -> Refusal:
    return Refusal("out_of_memory", "Listing its files needs more than the sandbox's `memory_mb` leaves.")


def signature(status: os.stat_result, link: str | None = None) -> bytes:
    packed = SIGNATURE.pack(status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino)
    return packed + link.encode() if link else packed


def load_image(data: bytes | bytearray) -> StatCache:
    """Directories that hold a hard link go unmarked, since a scan must come upon all names of a file."""
    cache: StatCache = dict(marshal.loads(data))
    # fuse-overlayfs may count one link for a file that has several, so they are told by looking alike.
    counts = Counter(entry[: SIGNATURE.size] for names in cache.values() for entry in names.values())
    unmarked = {
        folder
        for folder, names in cache.items()
        if any(counts[entry] != 1 or entry == UNKNOWN for entry in names.values())
    }
    for folder in sorted(cache, reverse=True)[:-1]:  # children first, and not the root
        parent, _, name = folder.rpartition("/")
        if folder in unmarked:
            unmarked.add(parent)
        elif cache.get(parent, {}).get(name):
            cache[parent][name] += AS_IN_IMAGE
    return cache


def load(tree: str) -> StatCache | None:
    try:
        cache = _read(tree)
    except (OSError, EOFError, ValueError, TypeError):
        return None
    return cache if isinstance(cache, dict) else None


def save_patch(tree: str, removed: list[str], added: StatCache) -> None:
    """What a restore did to the image's listing, which is large, and so is not touched until it is needed."""
    with suppress(OSError):
        _write(f"{tree}.patch", (removed, added))


def apply_patch(tree: str, cache: StatCache) -> StatCache | None:
    """Turns the image's listing into that of a tree that was restored onto it."""
    try:
        removed, added = _read(f"{tree}.patch")
    except (OSError, EOFError, ValueError, TypeError):
        return None
    for path in removed:
        folder, _, name = path.rpartition("/")
        cache.get(folder, {}).pop(name, None)
        below = [path]
        for folder in below:
            below += [f"{folder}/{name}" for name in cache.pop(folder, ())]
    for folder, names in added.items():
        cache.setdefault(folder, {}).update(names)
    return cache


def save(tree: str, cache: StatCache, other_trees: list[str]) -> None:
    """File `listing` under `tree`, and drop all others but those in `keep`."""
    with suppress(OSError):
        os.makedirs(STAT_CACHES, 0o700, exist_ok=True)
        for name in os.listdir(STAT_CACHES):
            if name.partition(".")[0] not in (tree, *other_trees):
                os.unlink(f"{STAT_CACHES}/{name}")
        _write(tree, cache)


def _read(name: str) -> Any:
    with open(f"{STAT_CACHES}/{name}", "rb") as file:
        check_room_to_load(os.fstat(file.fileno()).st_size)
        return marshal.loads(file.read())


def _write(name: str, value: Any) -> None:
    with open(f"{STAT_CACHES}/new", "wb") as file:
        file.write(marshal.dumps(value))
    os.replace(f"{STAT_CACHES}/new", f"{STAT_CACHES}/{name}")
