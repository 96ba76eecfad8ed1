"""Stat caches: each entry's signature at a time when the filesystem matched a given tree.

An entry whose signature is unchanged need not be read again. A cache is saved under its tree's id, and is
true of that tree whether or not the tree was ever committed, so a failed upload cannot hide a change. Losing
a cache only costs time.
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
from ..system.files import write_atomically

StatCache = dict[str, dict[str, bytes]]  # directory path -> name -> signature

LOADED_FACTOR = 5  # a loaded cache takes this many times its stored size
UNKNOWN = b""  # matches no signature, so the next scan reads the entry again
SIGNATURE = struct.Struct("qqIQ")
AS_IN_IMAGE = b"="  # appended to the signature of a directory that is as in the image


class MemoryBudget:
    """Keeps a growing stat cache from running the container out of memory, which would kill processes."""

    def __init__(self) -> None:
        self._needed = self._checked = 0

    def allows(self, count: int, characters: int) -> bool:
        """Count `count` more paths of that total length, and say if there is room to sort and save them."""
        self._needed += 400 * count + 3 * characters
        if self._needed - self._checked < 1 << 19:
            return True
        self._checked = self._needed
        return _has_room(self._needed)

    def spend(self, count: int, characters: int) -> None:
        """Do as `allows` does, but raise `out_of_memory` if there is no room."""
        if not self.allows(count, characters):
            raise _out_of_memory()


def check_room_to_load(size: int) -> None:
    """Raise `out_of_memory` unless a stored cache of `size` bytes fits in memory."""
    if not _has_room(LOADED_FACTOR * size):
        raise _out_of_memory()


def _has_room(size: int) -> bool:
    return (left := cgroup.memory_left()) is None or left > (8 << 20) + size


def _out_of_memory() -> Refusal:
    return Refusal("out_of_memory", "Listing its files needs more than the sandbox's `memory_mb` leaves.")


def signature(status: os.stat_result, link: str | None = None) -> bytes:
    """Pack an entry's ctime, size, mode and inode, followed by its hard link id if it has one."""
    packed = SIGNATURE.pack(status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino)
    return packed + link.encode() if link else packed


def load_image(data: bytes | bytearray) -> StatCache:
    """Load an image's stat cache, and mark with AS_IN_IMAGE the directories that a scan may skip.

    Directories above a hard link stay unmarked, since a scan must visit all names of a file. Hard links are
    found by their equal signatures, because fuse-overlayfs may report one link for a file that has several.
    """
    cache: StatCache = dict(marshal.loads(data))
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
    """Load the cache saved under `tree`, or return None if it is missing or damaged."""
    try:
        cache = _read(tree)
    except (OSError, EOFError, ValueError, TypeError):
        return None
    return cache if isinstance(cache, dict) else None


def save_patch(tree: str, removed: list[str], added: StatCache) -> None:
    """Save what a restore changed, as a patch. The image's cache is large, so is not loaded until needed."""
    with suppress(OSError):
        _write(f"{tree}.patch", (removed, added))


def apply_patch(tree: str, cache: StatCache) -> StatCache | None:
    """Turn the image's cache into that of the restored `tree`, or return None if its patch is unusable."""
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
    """Save `cache` under `tree`, and delete every other cache except those of `other_trees`."""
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
    write_atomically(f"{STAT_CACHES}/{name}", marshal.dumps(value), temporary=f"{STAT_CACHES}/new")
