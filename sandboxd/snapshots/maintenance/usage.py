"""Works out how much of the store each sandbox uses."""

from collections import Counter

from ...db import index, sandboxes, snapshots, templates
from ...models import SandboxUsage, UsageReport
from ..records import ImageRecord
from ..repository import Repository
from . import ProgressCallback, counted
from .references import Ref, image_refs, tree_refs, walk

Owner = tuple[str, bool]  # a sandbox's id, and whether one of its labelled snapshots needs the blob
SHARED: Owner = ("", False)


def usage(repository: Repository, report: ProgressCallback) -> UsageReport:
    """Attribute each blob to the only sandbox that needs it, or else count it as shared.

    Labelled snapshots are walked first. They outlive their sandbox, so only a purge frees their blobs.
    """
    rows = repository.db.run(snapshots.everything)
    owners: dict[Ref, Owner] = {}

    def attribute(roots: list[Ref], owner: Owner) -> bool:
        def visit(ref: Ref, _: Ref | None) -> bool:
            if ref in owners and owners[ref][0] in (owner[0], SHARED[0]):
                return False
            owners[ref] = SHARED if ref in owners else owner
            return True

        return walk(repository, roots, visit, skip_damage=True)

    for _, image in repository.load_all(ImageRecord, repository.ids(ImageRecord)):
        attribute(image_refs(image) if image else [], SHARED)
    complete = attribute(tree_refs(row.tree for row in repository.db.run(templates.everything)), SHARED)
    for row in counted(report, "Following trees", sorted(rows, key=lambda row: not row.label), len(rows)):
        complete &= attribute(tree_refs([row.tree]), (row.sandbox_id, bool(row.label)))
        attribute(tree_refs([row.base]), (row.sandbox_id, bool(row.label)))

    by_blob: dict[str, Owner] = {}
    for ref, owner in owners.items():
        by_blob[ref.id] = owner if by_blob.get(ref.id, owner) == owner else SHARED
    bytes_of: Counter[Owner] = Counter()
    for location in repository.db.run(index.locate, list(by_blob)):
        bytes_of[by_blob[location.id]] += location.length

    counts, sizes = Counter(row.sandbox_id for row in rows), {row.id: row.size_bytes for row in rows}
    items = [
        SandboxUsage(
            name=row.name,
            deleted=row.state == "deleted",
            snapshots=counts[row.id],
            size_bytes=sizes.get(row.head or "", 0),
            delete_frees_bytes=bytes_of[row.id, False],
            purge_frees_bytes=bytes_of[row.id, False] + bytes_of[row.id, True],
        )
        for row in repository.db.run(sandboxes.everything)
    ]
    items.sort(key=lambda item: (-item.delete_frees_bytes, -item.purge_frees_bytes, item.name))
    return UsageReport(
        snapshots=len(rows),
        size_bytes=sum(sizes.values()),
        stored_bytes=sum(repository.db.run(index.packs).values()),
        shared_bytes=bytes_of[SHARED],
        complete=complete,
        sandboxes=items,
    )
