"""Garbage collection: first plans what to delete or repack, and then carries out that plan."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from ...db import index, sandboxes, snapshots, templates
from ...db.tables import now
from ...errors import UnavailableError
from ...models import CollectionReport, Progress
from ...threads import Executor
from .. import packs
from ..pairing import check_not_behind
from ..records import ImageRecord, Manifest, SandboxRecord, TemplateRecord
from ..repository import Repository
from ..stores.folder import TEMPORARY_SUFFIX
from . import ProgressCallback, counted, retention
from .mark import mark
from .references import image_refs, is_damaged, tree_refs
from .sweep import CONCURRENT_REQUESTS, Sweep

UNUSED_IMAGE_LIFE = timedelta(days=7)
MAX_WASTE = 0.2  # a pack with a larger share of garbage is repacked
SMALL_PACK = 1 << 20
MANY_SMALL_PACKS = 16  # when there are more, they are merged


@dataclass
class Plan:
    """What a collection will delete and repack. "Stray" objects are in the store but not in the database."""

    live: set[str]  # the ids of the blobs that are in use
    stray_manifests: set[str]
    stray_templates: set[str]
    tombstones: set[str]
    unused_images: list[str]
    damaged_images: list[str]
    temporary_files: list[str]
    sizes: dict[str, int]  # by pack
    stray_packs: list[str]
    empty_packs: list[str]  # have no live blob
    wasteful_packs: list[str]  # will be repacked
    freed_bytes: int


def collect(repository: Repository, report: ProgressCallback, *, dry_run: bool = False) -> CollectionReport:
    """Delete the expired snapshots, and everything in the store that is no longer needed."""
    with repository.gc_barrier.record():
        repository.db.claim()
        repository.ping()
        check_not_behind(repository)
        expired = repository.db.run(retention.expired)
        if not dry_run:
            expired = repository.db.run(snapshots.drop_expired, expired)
        plan = _plan(repository, report, expired)
        if not dry_run:
            _carry_out(repository, report, plan)
        return CollectionReport(
            dry_run=dry_run,
            expired_snapshots=sorted(expired),
            deleted_packs=len(plan.empty_packs),
            repacked_packs=len(plan.wasteful_packs),
            freed_bytes=plan.freed_bytes,
        )


def _carry_out(repository: Repository, report: ProgressCallback, plan: Plan) -> None:
    """Delete and repack what the plan says. Steps that free space without needing any come first."""
    to_sweep = plan.stray_packs + plan.empty_packs + plan.wasteful_packs
    must_count = to_sweep or plan.stray_manifests or plan.tombstones or not repository.read_collections()
    if must_count:
        with suppress(UnavailableError):  # a full store must still be collected
            repository.count_collection()
    repository.delete(Manifest, plan.stray_manifests)
    repository.delete(TemplateRecord, plan.stray_templates)
    repository.delete(SandboxRecord, plan.tombstones)
    repository.delete(ImageRecord, plan.damaged_images)
    list(repository.transfers.map(repository.store.delete, plan.temporary_files))
    with Executor(CONCURRENT_REQUESTS, "sweep") as requests:  # own threads, so that no snapshot has to wait
        sizes = {pack: plan.sizes[pack] for pack in to_sweep}
        swept = Sweep(repository, plan.live, requests).run(sizes, set(plan.wasteful_packs))
        list(counted(report, "Sweeping packs", swept, len(to_sweep)))
    repository.db.run(index.forget, index.NOWHERE, list(repository.db.run(index.damaged).keys() - plan.live))
    # These go last, since a job may just have read one. The next collection deletes their blobs.
    repository.delete(ImageRecord, plan.unused_images)
    if must_count:  # count again, so that a backup of the database from during this collection is refused
        repository.count_collection()


def _plan(repository: Repository, report: ProgressCallback, expired: set[str]) -> Plan:
    """Work out what is garbage, without deleting anything.

    The candidates are listed before the wait for running jobs. If the database still does not know one of
    them after that wait, no job is about to commit it.
    """
    db = repository.db
    stray_records = repository.ids(SandboxRecord) - db.run(sandboxes.ids)
    indexed = db.run(index.packs)
    manifests, stored = repository.ids(Manifest), repository.stored_packs()
    temporary_files = [key for key, _ in repository.store.list("drafts") if key.endswith(TEMPORARY_SUFFIX)]
    template_ids = repository.ids(TemplateRecord)
    trees = db.run(templates.trees) | db.run(snapshots.trees, expired)
    jobs = repository.gc_barrier.jobs()
    for job in counted(report, "Waiting for snapshots in progress", jobs, len(jobs)):
        while not job.wait(1):
            report(Progress(step="Waiting for snapshots in progress", done=0, total=len(jobs)))
    trees |= db.run(templates.trees) | db.run(snapshots.trees, expired)
    claimed = repository.gc_barrier.claimed_trees()
    images = dict(repository.load_all(ImageRecord, repository.ids(ImageRecord)))
    in_use, cutoff = db.run(sandboxes.images_in_use), now() - UNUSED_IMAGE_LIFE
    sizes = db.run(index.packs)
    image_roots = [ref for image in images.values() if image for ref in image_refs(image)]
    live = mark(
        repository,
        report,
        snapshots=tree_refs({tree for tree, _ in trees}),
        in_use=tree_refs(claimed) + image_roots,
        bases=tree_refs({base for _, base in trees}),
    )

    used = dict.fromkeys(sizes, 0)
    for pack in counted(report, "Measuring packs", sizes, len(sizes)):
        locations = db.run(index.in_pack, pack)
        used[pack] = sum(location.length + packs.ROW.size for location in locations if location.id in live)
    small = [pack for pack, size in sizes.items() if used[pack] and size < SMALL_PACK]
    min_used = {pack: (size - packs.TRAILER.size) * (1 - MAX_WASTE) for pack, size in sizes.items()}
    wasteful = {pack for pack in sizes if 0 < used[pack] < min_used[pack]}
    if len(small) > MANY_SMALL_PACKS:
        wasteful |= set(small)
    wasteful |= {pack for blob, pack in db.run(index.damaged).items() if blob not in live and used.get(pack)}
    empty, stray = [pack for pack in sizes if not used[pack]], stored.keys() - sizes.keys()
    if any(used.get(pack) for pack in indexed.keys() - stored.keys()):
        stray = set()  # a pack in use is missing, and a stray pack may hold its blobs
    stray_manifests = manifests - db.run(snapshots.ids)
    records = repository.load_all(SandboxRecord, stray_records)
    tombstones = {key for key, record in records if record and record.deleted}
    unused = {key: image for key, image in images.items() if image and image.image_id not in in_use}
    damaged = [key for key, image in images.items() if not image or is_damaged(repository, image_refs(image))]
    garbage_bytes = sum(sizes[pack] - used[pack] for pack in [*empty, *wasteful])
    return Plan(
        live=live,
        stray_manifests=stray_manifests,
        stray_templates=template_ids - {row.id for row in db.run(templates.everything)},
        tombstones=tombstones,
        unused_images=[key for key, image in unused.items() if image.created_at < cutoff],
        damaged_images=damaged,
        temporary_files=temporary_files,
        sizes=sizes | stored,
        stray_packs=sorted(stray),
        empty_packs=empty,
        wasteful_packs=sorted(wasteful, key=used.__getitem__),
        freed_bytes=garbage_bytes + sum(stored[pack] for pack in stray),
    )
