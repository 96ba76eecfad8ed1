"""Stat caches: each entry's signature at a time when the filesystem matched a given tree.

An entry whose signature is unchanged need not be read again. A cache is saved under its tree's id, and is
true of that tree whether or not the tree was ever committed, so a failed upload cannot hide a change. Losing
a cache only costs time.
"""

import marshal
import os
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..protocol.layout import STAT_CACHES
from ..protocol.wire import Refusal
from ..system import cgroup
from ..system.files import write_atomically
from .checksums import Checksums

LOADED_FACTOR = 5  # a loaded cache takes up to this many times its stored size
SIGNATURE = struct.Struct("qqIQ")
AFTER_CTIME, INODE = slice(8, None), slice(24, 32)  # of a signature
AS_IN_IMAGE = b"="  # appended to the signature of a directory that is as in the image
FEW_INODES = 16  # up to this many, searching the packed directories is quicker than unpacking them
QUICK_TO_LOAD = 3 << 20
UNREADABLE = (OSError, EOFError, ValueError, TypeError)


class Directory(NamedTuple):
    """What a stat cache knows of one directory's entries, by name."""

    signatures: dict[str, bytes]
    checksums: dict[str, Checksums]
    """Only files of several chunks have checksums."""


class StatCache:
    """Directories by path. Each stays packed as bytes until it is needed, so a large cache loads quickly."""

    def __init__(self, packed: dict[str, bytes] | None = None, saved_as: str | None = None) -> None:
        self._saved_as = saved_as
        self._packed = packed or {}
        self._edited: dict[str, Directory] = {}

    def __contains__(self, folder: str) -> bool:
        return folder in self._edited or folder in self._packed

    def read(self, folder: str) -> Directory:
        """Return a directory, which is empty if it is unknown. The caller must not change it."""
        if folder in self._edited:
            return self._edited[folder]
        return (
            Directory(*marshal.loads(self._packed[folder])) if folder in self._packed else Directory({}, {})
        )

    def edit(self, folder: str) -> Directory:
        """Return a directory to be changed in place."""
        directory = self._edited[folder] = self.read(folder)
        return directory

    def put(self, folder: str, directory: Directory) -> None:
        self._edited[folder] = directory

    def remove(self, path: str) -> list[bytes]:
        """Remove a path and all below it, and return their signatures."""
        folder, _, name = path.rpartition("/")
        if folder not in self:
            return []
        signatures, checksums = self.edit(folder)
        checksums.pop(name, None)
        return [signatures.pop(name, b""), *self.remove_below(path)]

    def remove_below(self, path: str) -> list[bytes]:
        """Remove all below a path, and return the signatures of those entries."""
        removed: list[bytes] = []
        for folder in (folders := [path]):
            signatures = self.read(folder).signatures
            removed += signatures.values()
            folders += [child for name in signatures if (child := f"{folder}/{name}") in self]
            self._edited.pop(folder, None)
            if self._packed.pop(folder, None):
                self._saved_as = None
        return removed

    def find(self, inodes: set[bytes]) -> Iterator[str]:
        """Yield the paths of the entries that have one of these inodes."""
        for folder, packed in self.packed().items():
            if len(inodes) > FEW_INODES or any(map(packed.__contains__, inodes)):
                signatures = self.read(folder).signatures
                yield from (f"{folder}/{name}" for name in signatures if signatures[name][INODE] in inodes)

    def packed(self) -> dict[str, bytes]:
        while self._edited:
            folder, directory = self._edited.popitem()
            packed = marshal.dumps(tuple(directory), 2)  # this version depends on the values alone
            if self._packed.get(folder) != packed:
                self._packed[folder], self._saved_as = packed, None
        return self._packed

    def write(self, tree: str) -> None:
        """Write the file for that tree, unless it has this content already."""
        packed = self.packed()
        if self._saved_as != tree:
            _write(tree, packed)
            self._saved_as = tree

    def is_worth_holding(self) -> bool:
        """Whether the cache is large enough to be slow to load, and still a small share of the memory."""
        size = sum(map(len, self.packed().values()))
        return QUICK_TO_LOAD < size < cgroup.memory_share(32)

    def copy(self) -> "StatCache":
        return StatCache(self.packed().copy(), self._saved_as)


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


def untrusted(entry: bytes) -> bytes:
    """Spoil a signature's ctime, so that the next scan reads the entry again."""
    return bytes(8) + entry[AFTER_CTIME]


def has_link(entry: bytes) -> bool:
    return len(entry) > SIGNATURE.size + len(AS_IN_IMAGE)


def dump_image(cache: StatCache) -> bytes:
    """Serialize an image's stat cache.

    The store keeps it for guests of any release, so the format is fixed.
    """
    return marshal.dumps({folder: cache.read(folder).signatures for folder in cache.packed()})


def load_image(data: bytes | bytearray) -> StatCache:
    """Load an image's stat cache, and mark with AS_IN_IMAGE the directories that a scan may skip.

    Directories above a hard link stay unmarked, since a scan must visit all names of a file. Hard links are
    found by their equal signatures, because fuse-overlayfs may report one link for a file that has several.
    """
    folders: dict[str, dict[str, bytes]] = dict(marshal.loads(data))
    counts = Counter(entry[: SIGNATURE.size] for names in folders.values() for entry in names.values())
    unmarked = {
        folder
        for folder, names in folders.items()
        if any(counts[entry] != 1 or not entry for entry in names.values())  # release 0.1 left some empty
    }
    cache = StatCache()
    for folder in sorted(folders, reverse=True):  # children first
        parent, _, name = folder.rpartition("/")
        if folder in unmarked:
            unmarked.add(parent)
        elif folders.get(parent, {}).get(name):
            folders[parent][name] += AS_IN_IMAGE
        cache.put(folder, Directory(folders[folder], {}))
    return cache


def load(tree: str) -> StatCache | None:
    """Load the cache saved under `tree`, or return None if it is missing or damaged."""
    try:
        packed = _read(tree)
    except UNREADABLE:
        return None
    return StatCache(packed, tree) if isinstance(packed, dict) else None


def save_patch(tree: str, removed: list[str], added: StatCache) -> None:
    """Save what a restore changed, as a patch. The image's cache is large, so is not loaded until needed."""
    with suppress(OSError):
        _write(f"{tree}.patch", (removed, added.packed()))


def load_patch(tree: str) -> tuple[list[str], StatCache] | None:
    try:
        removed, packed = _read(f"{tree}.patch")
    except UNREADABLE:
        return None
    return removed, StatCache(packed)


def apply_patch(tree: str, cache: StatCache) -> StatCache | None:
    """Turn the image's cache into that of the restored `tree`, or return None if its patch is unusable."""
    if not (patch := load_patch(tree)):
        return None
    removed, added = patch
    for path in removed:
        cache.remove(path)
    for folder in list(added.packed()):
        old, new = cache.edit(folder), added.read(folder)
        old.signatures.update(new.signatures)
        old.checksums.update(new.checksums)
    return cache


def save(tree: str, cache: StatCache, other_trees: list[str]) -> bool:
    """Save `cache` under `tree`, and delete all others but those of `other_trees`. False if that fails."""
    try:
        os.makedirs(STAT_CACHES, 0o700, exist_ok=True)
        for name in os.listdir(STAT_CACHES):
            if name.partition(".")[0] not in (tree, *other_trees):
                os.unlink(f"{STAT_CACHES}/{name}")
        cache.write(tree)
    except OSError:
        return False
    return True


def _read(name: str) -> Any:
    with open(f"{STAT_CACHES}/{name}", "rb") as file:
        check_room_to_load(os.fstat(file.fileno()).st_size)
        return marshal.loads(file.read())


def _write(name: str, value: Any) -> None:
    write_atomically(f"{STAT_CACHES}/{name}", marshal.dumps(value, 2), temporary=f"{STAT_CACHES}/new")
