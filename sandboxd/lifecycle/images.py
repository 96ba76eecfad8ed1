"""The files of each image as a tree in the store, which snapshots are compared with.

An image is read from an untouched container the first time that it is needed, and again after damage.
"""

import asyncio
import logging
import secrets
from contextlib import closing, suppress
from functools import partial

from ..db.tables import now
from ..errors import UnavailableError
from ..runtimes import Limits, Runtime
from ..snapshots.capture import Base, capture, store_stat_cache
from ..snapshots.maintenance.references import image_refs, is_damaged
from ..snapshots.records import ImageRecord
from ..snapshots.repository import DamageError, Repository
from .handshake import connect

log = logging.getLogger(__name__)

LIMITS = Limits(cpus=2, memory_mb=2048)


class ImageTrees:
    def __init__(self, runtime: Runtime, repository: Repository, daemon_tag: str) -> None:
        self._daemon_tag = daemon_tag
        self.containers: set[str] = set()  # in use, so reconciliation must not remove them
        self._runtime = runtime
        self._repository = repository
        self._reading: dict[str, asyncio.Task[ImageRecord]] = {}

    async def get(self, image_id: str, beside: str | None = None, *, sync: bool = False) -> ImageRecord:
        """Return an image's record, reading the image if needed. Its stat cache is valid for `beside`.

        With `sync`, an image that is read is also written to disk, so that a power cut cannot truncate it.
        """
        key = f"{image_id.rpartition(':')[2]}-{await self._runtime.image_copy(image_id, beside)}"
        if key not in self._reading:
            self._reading[key] = asyncio.create_task(self._load_or_read(key, image_id, beside, sync))
            self._reading[key].add_done_callback(partial(self._forget, key))
        return await asyncio.shield(self._reading[key])

    async def find(self, image_id: str, beside: str | None) -> ImageRecord | None:
        """Like `get`, but returns None if the engine cannot read the image, as when it has been removed."""
        try:
            return await self.get(image_id, beside)
        except UnavailableError as error:
            if error.code not in ("engine_unavailable", "image_unavailable"):
                raise
            return None

    async def stored(self, image_id: str) -> ImageRecord | None:
        """Return any record of the image in the store. Its stat cache may be for another unpacked copy."""
        for key in await self._keys(image_id):
            if record := await self._load(key):
                return record
        return None

    async def delete(self, image_id: str) -> None:
        """Delete the records of an image that is gone for good, so that its files can be collected."""
        await self._repository.threads(self._repository.delete, ImageRecord, await self._keys(image_id))

    async def _keys(self, image_id: str) -> list[str]:
        keys = await self._repository.threads(self._repository.ids, ImageRecord)
        return [key for key in keys if key.startswith(image_id.rpartition(":")[2])]

    async def close(self) -> None:
        for task in self._reading.values():
            task.cancel()
        await asyncio.gather(*self._reading.values(), return_exceptions=True)

    def _forget(self, key: str, task: asyncio.Task[ImageRecord]) -> None:
        del self._reading[key]
        if not task.cancelled():
            task.exception()  # its callers may all have left, and asyncio would then log it

    async def _load(self, key: str) -> ImageRecord | None:
        """Load a record, or return None if it is missing or damaged."""
        repository = self._repository
        with suppress(DamageError):
            if record := await repository.threads(repository.load, ImageRecord, key):
                await repository.threads(repository.read_one, record.tree)
                if not await repository.threads(is_damaged, repository, image_refs(record)):
                    return record
        return None

    async def _load_or_read(self, key: str, image_id: str, beside: str | None, sync: bool) -> ImageRecord:
        repository = self._repository
        if record := await self._load(key):
            return record
        name = f"sandboxd-image-{self._daemon_tag}{secrets.token_hex(8)}"
        self.containers.add(name)
        log.info("Reading image %.19s into the store. First snapshots of it wait for that.", image_id)
        try:
            await self._runtime.create(name, image_id, LIMITS, scratch=True, beside=beside)
            await self._runtime.start(name)
            link, _ = await connect(self._runtime, name)
            with closing(link), repository.gc_barrier.job():
                if sync:
                    await link.call("sync")
                tree, size, *_ = await capture(link, repository, Base(None))
                listing = await store_stat_cache(link, repository)
                record = ImageRecord(
                    id=key, image_id=image_id, created_at=now(), tree=tree, size_bytes=size, listing=listing
                )
                await repository.threads(repository.save, record)
            log.info("Stored the files of image %.19s (%d MB)", image_id, size // 10**6)
            return record
        finally:
            self.containers.discard(name)
            await self._runtime.remove(name)
