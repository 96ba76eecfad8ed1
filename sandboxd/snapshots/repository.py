"""A store together with its index. Methods block; the event loop calls them through `threads`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ..db import Database, index
from ..db.index import Place
from ..errors import ConflictError, ServerError, UnavailableError
from ..threads import Threads
from . import packs
from .records import FORMAT, InstallationRecord, Record
from .stores import Store

R = TypeVar("R", bound=Record)
M = TypeVar("M", bound=BaseModel)

INSTALLATION = "installation"
MAX_GAP = 256 << 10  # reading this much in vain is cheaper than another request


def damaged(what: str) -> ServerError:
    return ServerError("snapshot_damaged", f"The store is damaged: {what}.")


class Repository:
    def __init__(self, store: Store, db: Database) -> None:
        self.store = store
        self.db = db
        self.threads = Threads("snapshots", 16)
        self.transfers = ThreadPoolExecutor(8, "transfers")  # its jobs wait for no others
        self.installation = ""

    def pair(self) -> None:
        """Make sure that store and database belong together; at the first start, make them so."""
        ours = self.db.run(index.installation)
        if not ours.paired:
            self.store.create()
        found = self._read_json(INSTALLATION, InstallationRecord)
        if found is None and not ours.paired:
            self.store.put(INSTALLATION, InstallationRecord(id=ours.id).model_dump_json().encode())
        elif found is None or found.id != ours.id:
            holds = f"belongs to installation {found.id}" if found else "is empty"
            raise ConflictError(
                "store_mismatch",
                f"The store {self.store.url} {holds}, but the database belongs to {ours.id}. "
                "Check SANDBOXD_STORE_URL and SANDBOXD_DATABASE_URL.",
            )
        self.db.run(index.mark_paired)
        self.installation = ours.id

    def ping(self) -> None:
        found = self._read_json(INSTALLATION, InstallationRecord)
        if not found or found.id != self.installation:
            detail = f"The store {self.store.url} is no longer this installation's. Is its disk mounted?"
            raise UnavailableError("store_unavailable", detail)

    def save(self, record: Record) -> None:
        self.store.put(f"{record.folder}/{record.id}", record.model_dump_json().encode())

    def load(self, kind: type[R], record_id: str) -> R | None:
        return self._read_json(f"{kind.folder}/{record_id}", kind)

    def delete(self, kind: type[Record], record_ids: Iterable[str]) -> None:
        list(
            self.transfers.map(self.store.delete, (f"{kind.folder}/{record_id}" for record_id in record_ids))
        )

    def read(self, blob_ids: Iterable[str]) -> dict[str, bytes]:
        """Every blob is checked against its id."""
        wanted = list(set(blob_ids))
        places = self.db.run(index.locate, wanted) if wanted else []
        if missing := set(wanted) - {place.id for place in places}:
            raise damaged(f"no pack holds the blob {min(missing)}")
        runs = list(_runs(places))
        parts = self.transfers.map(self._read_run, runs) if len(runs) > 1 else map(self._read_run, runs)
        return {blob: data for part in parts for blob, data in part.items()}

    def read_one(self, blob_id: str) -> bytes:
        return self.read([blob_id])[blob_id]

    def write_pack(self, frames: dict[str, bytes]) -> int:
        """Returns its size. The pack is durable before the index points to it."""
        data, places = packs.build(frames)
        self.store.put(packs.key(places[0].pack), data)
        self.db.run(index.add_pack, places[0].pack, len(data), places)
        return len(data)

    def _read_run(self, run: list[Place]) -> dict[str, bytes]:
        key, start = packs.key(run[0].pack), run[0].start
        data = self.store.get(key, start, run[-1].start + run[-1].length - start)
        if data is None:
            self.ping()
            raise damaged(f"{key} is missing")
        blobs = {}
        for place in run:
            blob = packs.decompress(data[place.start - start : place.start - start + place.length], place.id)
            if blob is None:
                raise damaged(f"the blob {place.id} in {key} is corrupt")
            blobs[place.id] = blob
        return blobs

    def _read_json(self, key: str, kind: type[M]) -> M | None:
        if (data := self.store.get(key)) is None:
            return None
        try:
            if InstallationRecord.model_validate_json(data).format > FORMAT:
                detail = (
                    f"{key} in the store {self.store.url} was written by a newer sandboxd. Upgrade this one."
                )
                raise ConflictError("store_too_new", detail)
            return kind.model_validate_json(data)
        except ValidationError as error:
            raise damaged(f"{key} cannot be read") from error


def _runs(places: list[Place]) -> Iterator[list[Place]]:
    """Blobs that lie close together in one pack."""
    run: list[Place] = []
    for place in sorted(places, key=lambda place: (place.pack, place.start)):
        if run and (place.pack != run[-1].pack or place.start - run[-1].start - run[-1].length > MAX_GAP):
            yield run
            run = []
        run.append(place)
    if run:
        yield run
