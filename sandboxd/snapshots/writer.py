"""Adds blobs to the store, in packs."""

from collections import deque
from concurrent.futures import Future

from ..db import index
from . import packs
from .repository import Repository
from .space import check_room

PACK_BYTES = 8 << 20  # before compression
PACK_BLOBS = 20_000
IN_FLIGHT = 3  # packs that may be uploading while the next one fills


class Writer:
    """Collects blobs into packs, which it compresses and uploads in the background.

    A blob is durable only after `flush`. A blob that the index has as intact is not stored again. With
    `repair`, the index is not trusted: such a blob is read back, and stored again if it is damaged.
    """

    def __init__(self, repository: Repository, *, repair: bool = False) -> None:
        self.stored_bytes = 0
        self.is_large = False
        """Set for a large snapshot, which must leave more of the disk free."""
        self._repository = repository
        self._repair = repair
        self._batch: dict[str, bytes] = {}
        self._size = 0
        self._uploads: deque[tuple[Future[int], set[str]]] = deque()

    def add(self, data: bytes) -> str:
        """Queue a blob to be stored, and return its id. Blocks while too many packs are uploading."""
        if len(data) > packs.MAX_BLOB:  # it would be read as damage, which stops all garbage collection
            raise ValueError(f"a blob of {len(data):,} bytes is too large to be read again")
        blob = packs.blob_id(data)
        if blob not in self._batch and not any(blob in ids for _, ids in self._uploads):
            self._batch[blob] = data
            self._size += len(data)
            if self._size >= PACK_BYTES or len(self._batch) >= PACK_BLOBS:
                self._submit()
        return blob

    def flush(self) -> None:
        """Upload all queued blobs, and wait until they are durable.

        The last pack is written on this thread, so that a small snapshot waits for nobody else's packs.
        """
        batch, self._batch, self._size = self._batch, {}, 0
        self.stored_bytes += self._upload(batch) if batch else 0
        self._wait(0)

    def _submit(self) -> None:
        """Start uploading the current batch, then wait until at most IN_FLIGHT uploads are left."""
        blobs = set(self._batch)
        self._uploads.append((self._repository.transfers.submit(self._upload, self._batch), blobs))
        self._batch, self._size = {}, 0
        self._wait(IN_FLIGHT)

    def _wait(self, max_pending: int) -> None:
        while len(self._uploads) > max_pending:
            self.stored_bytes += self._uploads.popleft()[0].result()

    def _upload(self, batch: dict[str, bytes]) -> int:
        """Write the blobs that the store lacks as one pack, and return the number of bytes written."""
        repository = self._repository
        repository.gc_barrier.claim(blobs=batch)
        if self._repair:
            locations = repository.db.run(index.locate, list(batch))
            intact = {location.id for location in repository.check_blobs(locations)}
        else:
            intact = repository.db.run(index.intact, list(batch))
        frames = packs.compress_all({blob: data for blob, data in batch.items() if blob not in intact})
        batch.clear()  # to free its memory during the upload
        if not frames:
            return 0
        check_room(repository.store.folder, sum(map(len, frames.values())), is_large=self.is_large)
        return repository.write_pack(frames)
