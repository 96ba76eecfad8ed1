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
    locations = packs.read_table(pack, repository.store.get(key, max(0, size - TAIL_BYTES)) or b"", size)
    whole = b"" if locations else repository.store.get(key) or b""
    locations = locations or packs.read_table(pack, whole, size)
    return (locations, True) if locations else (packs.salvage(pack, whole), False)


def needed(repository: Repository, spares: list[BlobLocation]) -> dict[BlobLocation, bytes]:
    """Return the frames of the spares that are intact while their indexed copy is not.

    Such an indexed copy is marked as damaged.
    """
    indexed = repository.db.run(index.locate, list({location.id for location in spares}))
    intact = {location.id for location in repository.check_blobs(indexed)}
    return repository.check_blobs([location for location in spares if location.id not in intact])


def adopt(repository: Repository, spares: list[BlobLocation]) -> set[str]:
    """Point the index to the spares that are `needed`, and return their ids.

    Their packs must be in the index already.
    """
    locations = {location.id: location for location in needed(repository, spares)}
    repository.db.run(index.add_locations, locations.values())
    return set(locations)
