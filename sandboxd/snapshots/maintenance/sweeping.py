"""Deleting packs, after moving what is still in use into new ones."""

from ...db import index
from .. import packs
from ..repository import Repository
from . import spares

NEW_PACK_BYTES = 4 << 20


class Sweep:
    def __init__(self, repository: Repository, live: set[str]) -> None:
        self._repository = repository
        self._live = live
        self._frames: dict[str, bytes] = {}
        self._sources: list[str] = []
        self._size = 0

    def take(self, pack: str, size: int) -> None:
        """It need not be in the index."""
        repository = self._repository
        places = repository.db.run(index.in_pack, pack)
        self._rescue(pack, size, {place.id for place in places})
        with repository.guard.claimed_among([place.id for place in places]) as claimed:
            kept = [place for place in places if place.id in self._live or place.id in claimed]
            repository.db.run(index.forget, pack, [place.id for place in set(places).difference(kept)])
        if not kept:
            repository.db.run(index.drop_packs, [pack])
            return self._delete(pack)
        data = repository.store.get(packs.key(pack)) or b""
        frames = {place.id: packs.frame(data, place) for place in kept}
        if all(
            packs.decompress(frame, blob) is not None for blob, frame in frames.items()
        ):  # else: as evidence
            self._frames |= frames
            self._sources.append(pack)
            self._size += sum(map(len, frames.values()))
        return self.flush() if self._size >= NEW_PACK_BYTES else None

    def flush(self) -> None:
        if self._frames:
            self._repository.write_pack(self._frames, replacing=self._sources)
            for pack in self._sources:
                self._delete(pack)
        self._frames, self._sources, self._size = {}, [], 0

    def _rescue(self, pack: str, size: int, indexed: set[str]) -> None:
        """A spare copy goes only once the indexed one has been found intact."""
        held, _ = spares.contents(self._repository, pack, size)
        others = [place for place in held if place.id in self._live and place.id not in indexed]
        if others and (frames := spares.needed(self._repository, others)):
            self._repository.write_pack({place.id: frame for place, frame in frames.items()})

    def _delete(self, pack: str) -> None:
        self._repository.store.delete(packs.key(pack))
        self._repository.uncache(pack)
