"""Copies of blobs that the index does not point to. Mending, and captures that race, leave them."""

from ...db import index
from ...db.index import Place
from .. import packs
from ..repository import Repository

TAIL = 1 << 20  # holds the table of all but repacked packs of very small blobs


def contents(repository: Repository, pack: str, size: int) -> tuple[list[Place], bool]:
    """What the pack itself says that it holds, and whether its table is intact."""
    key = packs.key(pack)
    places = packs.read_table(pack, repository.store.get(key, max(0, size - TAIL)) or b"", size)
    whole = b"" if places else repository.store.get(key) or b""
    places = places or packs.read_table(pack, whole, size)
    return (places, True) if places else (packs.salvage(pack, whole), False)


def needed(repository: Repository, spares: list[Place]) -> dict[Place, bytes]:
    """The frames of those that are intact where the indexed copy is not. That one is marked damaged."""
    indexed = repository.db.run(index.locate, list({place.id for place in spares}))
    intact = {place.id for place in repository.check(indexed)}
    return repository.check([place for place in spares if place.id not in intact])


def adopt(repository: Repository, spares: list[Place]) -> set[str]:
    """Point the index to those that are needed, which must be in packs that it has. Returns their ids."""
    places = {place.id: place for place in needed(repository, spares)}
    repository.db.run(index.add_places, places.values())
    return set(places)
