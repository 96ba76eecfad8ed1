"""Reads the whole store, bypassing the cache, to find objects that are missing or damaged."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...db import index, sandboxes, snapshots, templates
from ...db.index import BlobLocation
from ...db.tables import SandboxRow, SnapshotRow, TemplateRow
from ...models import Damage, DamagedSnapshot, VerificationReport
from .. import packs
from ..records import ImageRecord, Manifest, SandboxRecord, TemplateRecord
from ..repository import COLLECTIONS, Repository
from . import ProgressCallback, counted, spares
from .references import Ref, image_refs, tree_refs, walk

CONCURRENT_PACKS = 4


class _CheckedPack(NamedTuple):
    pack: str
    fault: str | None
    intact: set[BlobLocation]
    broken: set[BlobLocation]
    spare: set[BlobLocation]


def verify(repository: Repository, report: ProgressCallback) -> VerificationReport:
    """Check every pack and record, and report which snapshots and images each fault affects.

    The index learns which blobs are damaged, and is pointed to an intact spare where there is one.
    """
    repository.ping()
    # Read in this order, so that a snapshot that is saved meanwhile is either left out or complete.
    rows = repository.db.run(snapshots.everything)
    template_rows = repository.db.run(templates.everything)
    images = dict(repository.load_all(ImageRecord, repository.ids(ImageRecord)))
    sizes = repository.db.run(index.packs)

    faults: dict[str, str] = {}
    good: set[str] = set()
    bad: dict[str, str] = {}  # blob -> the key of its pack
    spare: list[BlobLocation] = []
    for checked in counted(report, "Reading packs", _check_packs(repository, sizes), len(sizes)):
        if checked.fault:
            faults[packs.key(checked.pack)] = checked.fault
        good.update(location.id for location in checked.intact)
        bad |= {location.id: packs.key(location.pack) for location in checked.broken}
        spare += checked.spare
    good |= spares.adopt(repository, [location for location in spare if location.id in bad])

    valid_images = [image for image in images.values() if image]
    roots = tree_refs({row.tree for row in rows} | {row.tree for row in template_rows})
    roots += [ref for image in valid_images for ref in image_refs(image)]
    affected = _trace(repository, report, roots, good, bad)
    faults |= {key: "missing" for key in affected if key not in faults}
    damage = [
        Damage(
            object=key,
            fault=fault,
            snapshots=[_damaged_snapshot(row) for row in rows if row.tree in affected[key]],
            images=sorted({i.image_id for i in valid_images if affected[key] & {i.tree, i.listing}}),
            templates=[row.name for row in template_rows if row.tree in affected[key]],
        )
        for key, fault in sorted(faults.items())
    ]
    damage += [_damage(repository, ImageRecord.key(key)) for key, image in images.items() if not image]
    if not repository.read_collections():
        damage.append(_damage(repository, COLLECTIONS))
    damage += _check_manifests(repository, report, rows)
    damage += _check_templates(repository, template_rows)
    damage += _check_records(repository, report, repository.db.run(sandboxes.everything))
    return VerificationReport(
        ok=not damage, snapshots=len(rows), packs=len(sizes), read_bytes=sum(sizes.values()), damage=damage
    )


def _check_packs(repository: Repository, sizes: dict[str, int]) -> Iterator[_CheckedPack]:
    """Check each pack, and record in the index which of its blobs are damaged."""

    def check(pack: str) -> _CheckedPack:
        data, locations = repository.store.get(packs.key(pack)), set(repository.db.run(index.in_pack, pack))
        broken = {p for p in locations if packs.decompress(packs.frame(data or b"", p), p.id) is None}
        repository.db.run(index.mark_damaged, locations - broken, False)
        repository.db.run(index.mark_damaged, broken, True)
        table = packs.read_table(pack, data, len(data)) if data else None
        fault = "missing" if data is None else "damaged" if broken or table is None else None
        return _CheckedPack(pack, fault, locations - broken, broken, set(table or ()) - locations)

    todo = list(sizes)
    for start in range(0, len(todo), CONCURRENT_PACKS):  # a few at a time, to leave threads for sandboxes
        yield from repository.transfers.map(check, todo[start : start + CONCURRENT_PACKS])


def _trace(
    repository: Repository, report: ProgressCallback, roots: list[Ref], good: set[str], bad: dict[str, str]
) -> defaultdict[str, set[str]]:
    """Map each faulty object's key to the ids of the blobs that depend on it, up to the trees' roots."""
    parents: dict[Ref, list[Ref]] = {}

    def visit(ref: Ref, parent: Ref | None) -> bool:
        if ref.kind == "chunk" and ref.id in good:
            return False
        new = ref not in parents
        parents.setdefault(ref, []).extend([parent] if parent else [])
        return new and ref.id in good

    for root in counted(report, "Following trees", roots, len(roots)):
        walk(repository, [root], visit)
    repository.db.run(index.mark_missing, {ref.id for ref in parents if ref.id not in good})
    broken = defaultdict(list)
    for ref in parents:
        if ref.id not in good:
            broken[bad.get(ref.id, "blobs that no pack holds")].append(ref)
    affected: defaultdict[str, set[str]] = defaultdict(set)
    for key, todo in broken.items():
        seen = set(todo)
        for ref in todo:
            fresh = set(parents[ref]) - seen
            seen |= fresh
            todo += fresh
        affected[key] = {ref.id for ref in seen}
    return affected


def _check_manifests(
    repository: Repository, report: ProgressCallback, rows: list[SnapshotRow]
) -> Iterator[Damage]:
    """Report each snapshot whose manifest is lost, or disagrees with the database."""
    loaded = zip(rows, repository.load_all(Manifest, [row.id for row in rows]), strict=True)
    for row, (_, manifest) in counted(report, "Reading manifests", loaded, len(rows)):
        expected = row.tree, row.base, row.sandbox_id
        agrees = manifest and (manifest.tree, manifest.base, manifest.sandbox_id) == expected
        if not agrees and repository.db.run(snapshots.find, row.id):  # unless it was deleted meanwhile
            yield _damage(repository, Manifest.key(row.id), row)


def _check_templates(repository: Repository, rows: list[TemplateRow]) -> Iterator[Damage]:
    """Report each template whose record is lost."""
    for key, record in repository.load_all(TemplateRecord, [row.id for row in rows]):
        if not record and (row := repository.db.run(templates.by_id, key)):  # unless it was deleted meanwhile
            yield _damage(repository, TemplateRecord.key(key)).model_copy(update={"templates": [row.name]})


def _check_records(
    repository: Repository, report: ProgressCallback, rows: list[SandboxRow]
) -> Iterator[Damage]:
    """Report each sandbox whose record is lost, or disagrees with the database."""
    loaded = zip(rows, repository.load_all(SandboxRecord, [row.id for row in rows]), strict=True)
    for row, (_, record) in counted(report, "Reading sandboxes' records", loaded, len(rows)):
        if row.published and not (record and (record.name, record.head) == (row.name, row.head)):
            reloaded = repository.db.run(sandboxes.by_id, row.id)
            if reloaded and reloaded.generation == row.generation:  # unless it changed meanwhile
                head = repository.db.run(snapshots.find, row.head or "")
                yield _damage(repository, SandboxRecord.key(row.id), head)


def _damage(repository: Repository, key: str, row: SnapshotRow | None = None) -> Damage:
    fault = "missing" if repository.store.get(key) is None else "damaged"
    return Damage(object=key, fault=fault, snapshots=[_damaged_snapshot(row)] if row else [])


def _damaged_snapshot(row: SnapshotRow) -> DamagedSnapshot:
    return DamagedSnapshot(id=row.id, sandbox=row.sandbox)
