"""The mark phase of garbage collection: finds the blobs that are still in use."""

from itertools import islice

from ...db import index
from ..repository import DamageError, Repository
from . import ProgressCallback, counted
from .references import BATCH, Ref, walk


def mark(
    repository: Repository,
    report: ProgressCallback,
    snapshots: list[Ref],
    in_use: list[Ref],
    bases: list[Ref],
) -> set[str]:
    """Return the ids of the blobs that can be reached from the three lists of roots.

    Damage below `snapshots` stops the collection, since the unreadable part may yet be repaired and what it
    refers to would then be needed. Other damage is skipped: an image can be read again, and `bases` serve
    only for comparing first snapshots with. A damaged blob that only `bases` need is not live.
    """
    live: set[str] = set()
    visited: set[Ref] = set()

    def visit(ref: Ref, _: Ref | None) -> bool:
        live.add(ref.id)
        if ref.kind == "chunk" or ref in visited:
            return False
        visited.add(ref)
        return True

    try:
        roots = counted(report, "Marking what is in use", snapshots, len(snapshots))
        while batch := list(islice(roots, BATCH)):  # together, so that their packs are read concurrently
            walk(repository, batch, visit)
    except DamageError as error:
        error.detail += " Nothing can be collected until what it names is repaired or deleted."
        raise
    walk(repository, in_use, visit, skip_damage=True)
    needed = live.intersection(repository.db.run(index.damaged))
    walk(repository, bases, visit, skip_damage=True)
    live -= repository.db.run(index.damaged).keys() - needed
    return live
