"""Reading the whole store, past any cache, to find what is missing or damaged."""

from collections import defaultdict
from collections.abc import Iterator

from ...db import index, sandboxes, snapshots
from ...db.tables import Sandbox, Snapshot
from ...models import Damage, DamagedSnapshot, VerificationReport
from .. import packs
from ..records import ImageRecord, Manifest, SandboxRecord
from ..repository import Repository
from . import Report, counted
from .walking import Ref, image_refs, tree_refs, walk

AT_ONCE = 4


def verify(repository: Repository, report: Report) -> VerificationReport:
    repository.ping()
    # In this order, so that what is saved meanwhile is either left out or whole.
    rows = repository.db.run(snapshots.everything)
    images = dict(repository.load_all(ImageRecord, repository.ids(ImageRecord)))
    sizes = repository.db.run(index.packs)

    faults: dict[str, str] = {}
    good: set[str] = set()
    bad: dict[str, str] = {}  # blob -> the key of its pack
    for pack, fault, intact, broken in counted(report, "Reading packs", _read(repository, sizes), len(sizes)):
        faults |= {packs.key(pack): fault} if fault else {}
        good.update(intact)
        bad |= dict.fromkeys(broken, packs.key(pack))

    roots = [*tree_refs({tree for row in rows for tree in (row.tree, row.base)})]
    roots += [ref for image in images.values() if image for ref in image_refs(image)]
    affected = _trace(repository, report, roots, good, bad)
    faults |= {key: "missing" for key in affected if key not in faults}
    found = [
        Damage(object=key, fault=fault, snapshots=[_name(row) for row in rows if row.tree in affected[key]])
        for key, fault in sorted(faults.items())
    ]
    found += [_damage(repository, ImageRecord.key(key)) for key, image in images.items() if not image]
    found += _check_manifests(repository, report, rows)
    found += _check_records(repository, report, repository.db.run(sandboxes.everything))
    return VerificationReport(
        ok=not found, snapshots=len(rows), packs=len(sizes), read_bytes=sum(sizes.values()), damage=found
    )


def _read(
    repository: Repository, sizes: dict[str, int]
) -> Iterator[tuple[str, str | None, list[str], list[str]]]:
    def check(pack: str) -> tuple[str, str | None, list[str], list[str]]:
        data, places = repository.store.get(packs.key(pack)), repository.db.run(index.in_pack, pack)
        broken = {p.id for p in places if packs.decompress(packs.frame(data or b"", p), p.id) is None}
        intact = [place.id for place in places if place.id not in broken]
        repository.db.run(index.mark_damaged, intact, False)
        repository.db.run(index.mark_damaged, list(broken), True)
        whole = data is not None and not broken and packs.read_table(pack, data, len(data)) is not None
        return pack, None if whole else "missing" if data is None else "damaged", intact, list(broken)

    todo = list(sizes)
    for at in range(0, len(todo), AT_ONCE):  # a few at a time, to leave threads for sandboxes
        yield from repository.transfers.map(check, todo[at : at + AT_ONCE])


def _trace(
    repository: Repository, report: Report, roots: list[Ref], good: set[str], bad: dict[str, str]
) -> defaultdict[str, set[str]]:
    """For each object at fault, the nodes that need it, up to the roots of trees."""
    holders: dict[Ref, list[Ref]] = {}

    def enter(ref: Ref, parent: Ref | None) -> bool:
        if ref.kind == "chunk" and ref.id in good:
            return False
        new = ref not in holders
        holders.setdefault(ref, []).extend([parent] if parent else [])
        return new and ref.id in good

    for root in counted(report, "Following trees", roots, len(roots)):
        walk(repository, [root], enter)
    broken = defaultdict(list)
    for ref in holders:
        if ref.id not in good:
            broken[bad.get(ref.id, "blobs that no pack holds")].append(ref)
    affected: defaultdict[str, set[str]] = defaultdict(set)
    for key, todo in broken.items():
        seen = set(todo)
        for ref in todo:
            fresh = set(holders[ref]) - seen
            seen |= fresh
            todo += fresh
        affected[key] = {ref.id for ref in seen if ref.kind == "node"}
    return affected


def _check_manifests(repository: Repository, report: Report, rows: list[Snapshot]) -> Iterator[Damage]:
    loaded = zip(rows, repository.load_all(Manifest, [row.id for row in rows]), strict=True)
    for row, (_, manifest) in counted(report, "Reading manifests", loaded, len(rows)):
        agrees = manifest and (manifest.tree, manifest.base, manifest.sandbox_id) == (
            row.tree,
            row.base,
            row.sandbox_id,
        )
        if not agrees and repository.db.run(snapshots.find, row.id):  # unless it was deleted meanwhile
            yield _damage(repository, Manifest.key(row.id), row)


def _check_records(repository: Repository, report: Report, rows: list[Sandbox]) -> Iterator[Damage]:
    loaded = zip(rows, repository.load_all(SandboxRecord, [row.id for row in rows]), strict=True)
    for row, (_, record) in counted(report, "Reading sandboxes' records", loaded, len(rows)):
        if row.published and not (record and (record.name, record.head) == (row.name, row.head)):
            again = repository.db.run(sandboxes.by_id, row.id)
            if again and again.generation == row.generation:  # unless it changed meanwhile
                head = repository.db.run(snapshots.find, row.head or "")
                yield _damage(repository, SandboxRecord.key(row.id), head)


def _damage(repository: Repository, key: str, row: Snapshot | None = None) -> Damage:
    fault = "missing" if repository.store.get(key) is None else "damaged"
    return Damage(object=key, fault=fault, snapshots=[_name(row)] if row else [])


def _name(row: Snapshot) -> DamagedSnapshot:
    return DamagedSnapshot(id=row.id, sandbox=row.sandbox)
