"""The trees of images, each read from an untouched container: once, or again after damage."""

import asyncio
import logging
import secrets
from contextlib import closing, suppress

from ..db.tables import now
from ..errors import UnavailableError
from ..runtimes import Limits, Runtime
from ..snapshots.capture import Base, capture, store_stat_cache
from ..snapshots.maintenance.references import image_refs, is_damaged
from ..snapshots.records import ImageRecord
from ..snapshots.repository import DamageError, Repository
from .sessions import connect

log = logging.getLogger(__name__)


class ImageTrees:
    def __init__(self, runtime: Runtime, repository: Repository, mark: str) -> None:
        self._mark = mark
        self.containers: set[str] = set()  # in use, so not for reconciliation to remove
        self._runtime = runtime
        self._repository = repository
        self._reading: dict[str, asyncio.Task[ImageRecord]] = {}

    async def get(self, image_id: str, beside: str | None = None) -> ImageRecord:
        """Its listing holds for the container `beside`."""
        key = f"{image_id.rpartition(':')[2]}-{await self._runtime.image_copy(image_id, beside)}"
        if key not in self._reading:
            self._reading[key] = asyncio.create_task(self._load_or_read(key, image_id, beside))
            self._reading[key].add_done_callback(lambda _: self._reading.pop(key))
        return await asyncio.shield(self._reading[key])

    async def find(self, image_id: str, beside: str | None) -> ImageRecord | None:
        """As `get`, but None if the engine cannot read the image, as when someone has removed it."""
        try:
            return await self.get(image_id, beside)
        except UnavailableError as error:
            if error.code not in ("engine_unavailable", "image_unavailable"):
                raise
            return None

    async def stored(self, image_id: str) -> ImageRecord | None:
        """From the store alone. Its tree is right, but its listing may be of another copy of the image."""
        for key in await self._repository.threads(self._repository.ids, ImageRecord):
            if key.startswith(image_id.rpartition(":")[2]) and (record := await self._load(key)):
                return record
        return None

    async def close(self) -> None:
        for task in self._reading.values():
            task.cancel()
        await asyncio.gather(*self._reading.values(), return_exceptions=True)

    async def _load(self, key: str) -> ImageRecord | None:
        """None if it is missing or damaged."""
        repository = self._repository
        with suppress(DamageError):
            if record := await repository.threads(repository.load, ImageRecord, key):
                await repository.threads(repository.read_one, record.tree)
                if not await repository.threads(is_damaged, repository, image_refs(record)):
                    return record
        return None

    async def _load_or_read(self, key: str, image_id: str, beside: str | None) -> ImageRecord:
        repository = self._repository
        if record := await self._load(key):
            return record
        name = f"sandboxd-image-{self._mark}{secrets.token_hex(8)}"
        self.containers.add(name)
        log.info(
            "Reading image %.19s into the store. Its sandboxes' first snapshots wait for that.", image_id
        )
        try:
            await self._runtime.create(
                name, image_id, Limits(cpus=2, memory_mb=2048), scratch=True, beside=beside
            )
            await self._runtime.start(name)
            link, _ = await connect(self._runtime, name)
            with closing(link), repository.gc_barrier.job():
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
