"""Caches blocks of a remote store's packs on local disk."""

import os
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from . import packs
from .stores import Store

BLOCK = 512 << 10


class PackCache:
    """A cache of at most `limit` bytes, which evicts the least recently used blocks first.

    Its content is not trusted: the repository checks every blob that it reads against its hash.
    """

    def __init__(self, store: Store, folder: Path, limit: int) -> None:
        self._store = store
        self._folder = folder
        self._limit = limit
        self._lock = threading.Lock()
        self._sizes: OrderedDict[str, int] = OrderedDict()  # least recently used first
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime):
                self._sizes[entry.name] = entry.stat().st_size
        self._total = sum(self._sizes.values())
        self.shrink_to(limit)

    def get(self, pack: str, start: int, length: int) -> bytes | None:
        """Return a range of a pack, from the cache or else the store. Returns None if the pack is missing."""
        numbers = range(start // BLOCK, (start + length - 1) // BLOCK + 1)
        blocks = [self._load(f"{pack}.{number}") for number in numbers]
        if all(blocks):
            data = b"".join(blocks)
        elif (fetched := self._store.get(packs.key(pack), numbers[0] * BLOCK, len(numbers) * BLOCK)) is None:
            return None
        else:
            data = fetched
            self.add(pack, data, numbers[0])
        return data[start % BLOCK :][:length]

    def add(self, pack: str, data: bytes, first_block: int = 0) -> None:
        """Cache `data`, which is the part of a pack that begins at block number `first_block`."""
        for number, offset in enumerate(range(0, len(data), BLOCK), first_block):
            name, block = f"{pack}.{number}", data[offset : offset + BLOCK]
            self.shrink_to(self._limit - len(block))
            with self._lock:
                if name in self._sizes or self._total + len(block) > self._limit:
                    continue
                self._sizes[name] = len(block)
                self._total += len(block)
                with suppress(OSError):
                    (self._folder / name).write_bytes(block)

    def forget(self, *pack_ids: str) -> None:
        gone = set(pack_ids)
        with self._lock:
            for name in [name for name in self._sizes if name.partition(".")[0] in gone]:
                self._remove(name)

    def shrink_to(self, size: int) -> None:
        with self._lock:
            while self._sizes and self._total > size:
                self._remove(next(iter(self._sizes)))

    def _load(self, name: str) -> bytes:
        """Return a cached block, or no bytes if it is absent or cannot be read."""
        with self._lock:
            if name not in self._sizes:
                return b""
            self._sizes.move_to_end(name)
        with suppress(OSError):
            return (self._folder / name).read_bytes()
        with self._lock:
            self._remove(name)
        return b""

    def _remove(self, name: str) -> None:
        self._total -= self._sizes.pop(name, 0)
        with suppress(OSError):
            (self._folder / name).unlink()
