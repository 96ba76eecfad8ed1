"""Finds and uses spares: copies of blobs that are in a pack, but that the index does not point to.

Spares are left by repairs, and by captures that store the same blob at the same time.
"""

from ...db import index
from ...db.index import BlobLocation
from .. import packs
from ..repository import Repository

TAIL_BYTES = 1 << 20  # enough for any pack's table, except after repacking very many small blobs


def contents(repository: Repository, pack: str, size: int) -> tuple[list[BlobLocation], bool]:
    """List the blobs in a pack from the pack itself, and return whether its table is intact."""
    key = packs.key(pack)
    places = packs.read_table(pack, repository.store.get(key, max(0, size - TAIL_BYTES)) or b"", size)
    whole = b"" if places else repository.store.get(key) or b""
    places = places or packs.read_table(pack, whole, size)
    return (places, True) if places else (packs.salvage(pack, whole), False)


def needed(repository: Repository, spares: list[BlobLocation]) -> dict[BlobLocation, bytes]:
    """Return the frames of the spares that are intact while their indexed copy is not.

    Such an indexed copy is marked as damaged.
    """
    indexed = repository.db.run(index.locate, list({place.id for place in spares}))
    intact = {place.id for place in repository.check_blobs(indexed)}
    return repository.check_blobs([place for place in spares if place.id not in intact])


def adopt(repository: Repository, spares: list[BlobLocation]) -> set[str]:
    """Point the index to the spares that are `needed`, and return their ids.

    Their packs must be in the index already.
    """
    places = {place.id: place for place in needed(repository, spares)}
    repository.db.run(index.add_places, places.values())
    return set(places)
