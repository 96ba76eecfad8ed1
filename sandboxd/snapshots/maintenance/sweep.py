"""The sweep phase of garbage collection: moves live blobs into new packs, and deletes the old packs.

Packs are read and deleted many at a time, since each request to S3 takes tens of milliseconds. All decisions,
and all changes to the index, are made in order on the calling thread.
"""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

from ...db import index
from ...db.index import BlobLocation
from .. import packs
from ..repository import Repository
from . import spares

NEW_PACK_BYTES = 4 << 20
CONCURRENT_REQUESTS = 16
BATCH_PACKS = 64
BATCH_BYTES = 32 << 20  # of packs that are in memory at once


class _ReadPack(NamedTuple):
    pack: str
    listed: list[BlobLocation]
    """The blobs that the pack's own table lists."""
    data: bytes | None
    """The whole pack, if it was expected to have live blobs."""


class Sweep:
    def __init__(self, repository: Repository, live: set[str], requests: Executor) -> None:
        self._repository = repository
        self._live = live
        self._requests = requests
        self._frames: dict[str, bytes] = {}
        self._sources: list[str] = []
        self._size = 0
        self._unindexed: list[str] = []  # packs that wait to be deleted

    def run(self, sizes: Mapping[str, int], partly_used: Collection[str]) -> Iterator[str]:
        """Sweep the packs in `sizes` in order, and yield each one's id. They need not be in the index."""

        def read(pack: str) -> _ReadPack:
            listed, _ = spares.contents(self._repository, pack, sizes[pack])
            return _ReadPack(pack, listed, self._get(pack) if pack in partly_used else None)

        for batch in _batches(sizes):
            for result in self._requests.map(read, batch):
                self._sweep_pack(result)
                yield result.pack
            self._delete_unindexed()
        self._flush()

    def _sweep_pack(self, read: _ReadPack) -> None:
        """Drop a pack's dead blobs from the index, and queue its live blobs for the next new pack."""
        repository, pack = self._repository, read.pack
        locations = repository.db.run(index.in_pack, pack)
        self._rescue_spares(read.listed, {location.id for location in locations})
        with repository.gc_barrier.claimed_among([location.id for location in locations]) as claimed:
            needed = [blob for blob in locations if blob.id in self._live or blob.id in claimed]
            repository.db.run(index.forget, pack, [blob.id for blob in set(locations).difference(needed)])
        if not needed:
            repository.db.run(index.drop_packs, [pack])
            self._unindexed.append(pack)
            return
        data = read.data or self._get(pack)
        frames = {location.id: packs.frame(data, location) for location in needed}
        if any(packs.decompress(frame, blob_id) is None for blob_id, frame in frames.items()):
            return  # a damaged pack stays, as evidence
        self._frames |= frames
        self._sources.append(pack)
        self._size += sum(map(len, frames.values()))
        if self._size >= NEW_PACK_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Write the queued blobs as a new pack, and then delete the packs that they came from."""
        if self._frames:
            self._write(self._frames, self._sources)
            self._unindexed += self._sources
            self._delete_unindexed()
        self._frames, self._sources, self._size = {}, [], 0

    def _rescue_spares(self, listed: list[BlobLocation], indexed: set[str]) -> None:
        """Copy a pack's spares of live blobs into a new pack, unless their indexed copy is intact."""
        live_spares = [blob for blob in listed if blob.id in self._live and blob.id not in indexed]
        if live_spares and (frames := spares.needed(self._repository, live_spares)):
            self._write({location.id: frame for location, frame in frames.items()}, [])

    def _get(self, pack: str) -> bytes:
        return self._repository.store.get(packs.key(pack)) or b""

    def _write(self, frames: dict[str, bytes], replacing: list[str]) -> None:
        self._delete_unindexed()  # first, since the store may be full
        self._repository.write_pack(frames, replacing)

    def _delete_unindexed(self) -> None:
        pack_ids, self._unindexed = self._unindexed, []
        list(self._requests.map(self._repository.store.delete, map(packs.key, pack_ids)))
        self._repository.uncache(*pack_ids)


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch, total = list[str](), 0
    for pack, size in sizes.items():
        batch.append(pack)
        total += size
        if len(batch) == BATCH_PACKS or total >= BATCH_BYTES:
            yield batch
            batch, total = [], 0
    yield batch
