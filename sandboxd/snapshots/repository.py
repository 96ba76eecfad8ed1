"""Reads and writes blobs and records, using a store and the database's index of its packs."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from ..db import Database, index
from ..db.index import BlobLocation
from ..errors import ConflictError, ServerError, UnavailableError
from ..threads import Executor, Threads
from . import packs
from .cache import PackCache
from .gc_barrier import GcBarrier
from .records import (
    FORMAT,
    CollectionsRecord,
    DefaultsRecord,
    InstallationRecord,
    Stored,
    StoreRecord,
    checksum_matches,
)
from .shared_gc_barrier import SharedGcBarrier
from .slots import Lanes
from .stores import Store

R = TypeVar("R", bound=StoreRecord)
M = TypeVar("M", bound=Stored)

INSTALLATION = "installation"
COLLECTIONS = "collections"
DEFAULTS = "defaults"
RECLAIM_ADVICE = "If that was a mistake, stop this daemon, run `sandboxd store reclaim`, and start it again."
MAX_GAP = 256 << 10  # reading this many unneeded bytes is cheaper than another request


class DamageError(ServerError):
    """A blob or record that is needed is missing from the store, or is corrupt."""

    def __init__(self, what: str) -> None:
        super().__init__("snapshot_damaged", f"The store is damaged: {what}. Run `sandboxd store verify`.")


class Repository:
    """A store together with its index. All methods block, so the event loop calls them through `threads`."""

    def __init__(self, store: Store, db: Database, cache: PackCache | None = None) -> None:
        self.store = store
        self.db = db
        self.cache = cache
        self.gc_barrier = SharedGcBarrier(db, db.lease) if db.lease else GcBarrier()
        self.threads = Threads("snapshots", 16)
        self.transfers = Executor(8, "transfers")  # work here must not wait for other work here
        self._reads = Executor(8, "reads")  # so that no read waits for a large snapshot's uploads
        self._lookups = Executor(32, "lookups")  # so that reading many records delays no transfer
        self.read_ahead = Executor(16, "read-ahead")
        self.captures = Lanes(small=8, large=4)  # a large capture holds some tens of MB
        self.restores = Lanes(small=8, large=max(1, (os.cpu_count() or 1) // 2))  # each keeps two cores busy
        self.identity = InstallationRecord(id="")  # set by `pair`

    def read_identity(self) -> InstallationRecord | None:
        return self._read_json(INSTALLATION, InstallationRecord)

    def write_identity(self, identity: InstallationRecord) -> None:
        self.store.put(INSTALLATION, identity.encode())

    def read_collections(self) -> CollectionsRecord | None:
        """Read the count of garbage collections. Returns None if it is damaged; the next one rewrites it."""
        with suppress(DamageError):
            return self._read_json(COLLECTIONS, CollectionsRecord) or CollectionsRecord()
        return None

    def count_collection(self) -> None:
        """Increase the count of garbage collections, first in the database and then in the store."""
        record = CollectionsRecord(count=self.db.run(index.count_collection), database=self.identity.database)
        self.store.put(COLLECTIONS, record.encode())

    def read_defaults(self) -> DefaultsRecord:
        return self._read_json(DEFAULTS, DefaultsRecord) or DefaultsRecord()

    def write_defaults(self, record: DefaultsRecord) -> None:
        self.store.put(DEFAULTS, record.encode())

    def ping(self) -> None:
        """Raise UnavailableError unless the store answers and still belongs to this database."""
        if self.identity.same_owner(stored := self.read_identity()):
            return
        if stored and stored.id == self.identity.id:
            problem = f"has been recovered into another database, which shuts this one out. {RECLAIM_ADVICE}"
        else:
            problem = "no longer belongs to this database. Is its disk mounted?"
        raise UnavailableError("store_unavailable", f"The store {self.store.url} {problem}")

    def save(self, record: StoreRecord) -> None:
        """Write a record, after claiming its trees so that a running garbage collection spares them."""
        self.gc_barrier.claim(trees=record.trees())
        self.store.put(record.key(record.id), record.encode())

    def load(self, kind: type[R], record_id: str) -> R | None:
        """Read a record. Returns None if it is missing, and raises DamageError if it is damaged."""
        return self._read_json(kind.key(record_id), kind)

    def load_all(self, kind: type[R], record_ids: Iterable[str]) -> Iterator[tuple[str, R | None]]:
        """Read records concurrently. Yields each id with its record, or None if it is missing or damaged."""

        def load(record_id: str) -> tuple[str, R | None]:
            try:
                return record_id, self.load(kind, record_id)
            except DamageError:
                return record_id, None

        return self._lookups.map(load, record_ids)

    def ids(self, kind: type[StoreRecord]) -> set[str]:
        """List the ids of one kind of record, ignoring others' objects in a shared bucket or folder."""
        names = (key.partition("/")[2] for key, _ in self.store.list(kind.folder))
        return {name for name in names if re.fullmatch(kind.id_pattern, name)}

    def delete(self, kind: type[StoreRecord], record_ids: Iterable[str]) -> None:
        list(self.transfers.map(self.store.delete, map(kind.key, record_ids)))

    def read(self, blob_ids: Iterable[str]) -> dict[str, bytes]:
        """Read blobs by id, and check each against its hash. Raises DamageError if one is lost.

        A blob that fails is looked up and read again, because the cached copy may be corrupt, or the blob may
        just have been repacked. Only a second failure in the same location counts as damage.
        """
        wanted, blobs, failed = set(blob_ids), dict[str, bytes](), list[BlobLocation]()
        while wanted:
            locations = self.db.run(index.locate, list(wanted))
            if missing := wanted - {location.id for location in locations}:
                self.db.run(index.mark_missing, missing)
                raise DamageError(f"no pack holds the blob {min(missing)}")
            runs = list(_runs(locations))
            for part in (self._reads.map if len(runs) > 1 else map)(self._read_run, runs):
                blobs |= part
            wanted -= blobs.keys()
            failed_before = set(failed)
            failed = [location for location in locations if location.id in wanted]
            if failed_twice := failed_before.intersection(failed):
                raise self._damage(failed_twice)
            for pack in {location.pack for location in failed}:
                self.uncache(pack)
        return blobs

    def read_one(self, blob_id: str) -> bytes:
        return self.read([blob_id])[blob_id]

    def check_blobs(self, locations: list[BlobLocation]) -> dict[BlobLocation, bytes]:
        """Check blobs in the store itself, bypassing the cache, and record the result in the index.

        Returns the compressed frames of the blobs that are intact.
        """
        frames = {}
        for run in _runs(locations):
            start = run[0].start
            data = self.store.get(packs.key(run[0].pack), start, run[-1].start + run[-1].length - start)
            for location in run:
                frame = packs.frame(data or b"", location, start)
                if packs.decompress(frame, location.id) is not None:
                    frames[location] = frame
        self.db.run(index.mark_damaged, frames, False)
        self.db.run(index.mark_damaged, set(locations) - frames.keys(), True)
        return frames

    def write_pack(self, frames: dict[str, bytes], replacing: Iterable[str] = ()) -> int:
        """Store compressed frames as a new pack, add it to the index, and return its size.

        The pack is durable before the index points to it. The packs in `replacing` leave the index in the
        same transaction, but stay in the store.
        """
        data, locations = packs.build(frames)
        with self.gc_barrier.job():  # an upload can outlive the capture that began it
            self.store.put(packs.key(locations[0].pack), data)
            self.db.run(index.add_pack, len(data), locations, list(replacing))
        if self.cache:
            self.cache.add(locations[0].pack, data)
        return len(data)

    def stored_packs(self) -> dict[str, int]:
        """List the id and size of each pack in the store itself, whether or not the index has it."""
        return {key.rpartition("/")[2]: size for key, size in self.store.list("packs") if packs.is_key(key)}

    def uncache(self, *pack_ids: str) -> None:
        if self.cache and pack_ids:
            self.cache.forget(*pack_ids)

    def _read_run(self, run: list[BlobLocation]) -> dict[str, bytes]:
        """Read neighbouring blobs of one pack with one request, and return those that are intact."""
        pack, start = run[0].pack, run[0].start
        length = run[-1].start + run[-1].length - start
        if self.cache:
            data = self.cache.get(pack, start, length)
        else:
            data = self.store.get(packs.key(pack), start, length)
        frames = {location.id: packs.frame(data or b"", location, start) for location in run}
        blobs = {blob_id: packs.decompress(frame, blob_id) for blob_id, frame in frames.items()}
        return {blob_id: blob for blob_id, blob in blobs.items() if blob is not None}

    def _damage(self, locations: set[BlobLocation]) -> DamageError:
        """Mark blobs as damaged and build the error, unless the store itself is unavailable."""
        self.ping()
        self.db.run(index.mark_damaged, locations, True)
        key = packs.key(min(locations).pack)
        if self.store.get(key, 0, 1) is None:
            return DamageError(f"{key} is missing")
        return DamageError(f"the blob {min(locations).id} in {key} is corrupt")

    def _read_json(self, key: str, kind: type[M]) -> M | None:
        if (data := self.store.get(key)) is None:
            return None
        checksum_ok = checksum_matches(data)
        try:
            if checksum_ok is not False and Stored.model_validate_json(data).format > FORMAT:
                detail = f"{key} in the store {self.store.url} was written by a newer sandboxd."
                raise ConflictError("store_too_new", f"{detail} Upgrade this one.")
            if not checksum_ok:
                raise DamageError(f"{key} fails its checksum")
            return kind.model_validate_json(data)
        except ValidationError as error:
            raise DamageError(f"{key} cannot be read") from error


def _runs(locations: list[BlobLocation]) -> Iterator[list[BlobLocation]]:
    """Group blobs that lie close together in one pack, so that each group takes one request."""
    run: list[BlobLocation] = []
    for location in sorted(locations, key=lambda location: (location.pack, location.start)):
        gap = location.start - run[-1].start - run[-1].length if run else 0
        if run and (location.pack != run[-1].pack or gap > MAX_GAP):
            yield run
            run = []
        run.append(location)
    if run:
        yield run
