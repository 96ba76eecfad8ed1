"""Tests verification, collection, recovery and pairing, on a store that is filled without a container."""

import stat

import pytest

from sandboxd import ConflictError, UnavailableError
from sandboxd.db import Database, index, sandboxes, snapshots
from sandboxd.db.tables import SandboxRow, now
from sandboxd.guest.protocol.changes import Attributes, pack
from sandboxd.models import Settings
from sandboxd.runtimes import Image
from sandboxd.snapshots import packs
from sandboxd.snapshots.intake import Intake
from sandboxd.snapshots.maintenance.collection import collect
from sandboxd.snapshots.maintenance.recovery import recover
from sandboxd.snapshots.maintenance.verification import verify
from sandboxd.snapshots.pairing import check_not_behind, pair, reclaim
from sandboxd.snapshots.records import Manifest, SandboxRecord
from sandboxd.snapshots.repository import Repository
from sandboxd.snapshots.stores import open_store
from tests.support.boxes import fails

BOX, SNAPSHOT, DATA = "b" * 16, "5" * 16, b"the only file"
BLOB = packs.blob_id(DATA)
IMAGE = Image(id="sha256:0", name="i", architecture="amd64", user="", cwd="/", env={})


def quiet(progress):
    pass


@pytest.fixture
def connect(tmp_path):
    def connect(name):
        repository = Repository(open_store(None, tmp_path), Database(f"sqlite:///{tmp_path}/{name}"))
        repository.db.migrate()
        return repository

    return connect


@pytest.fixture
def repository(connect):
    """A repository with one sandbox, which has one snapshot of one file."""
    pair(repository := connect("db"))
    intake = Intake(repository, None)
    root = Attributes(stat.S_IFDIR, 0, 0, 0, 0, None, None, None)
    file = root._replace(mode=stat.S_IFREG, size=len(DATA))
    [message] = pack([(["put", "", *root], b""), (["put", "/f", *file], b""), (["data", 0, len(DATA)], DATA)])
    intake.take(message)
    tree, _ = intake.finish()
    fields = {"tree": tree, "base": tree, "parent": None, "source": None, "size_bytes": 0, "stored_bytes": 0}
    manifest = Manifest(
        id=SNAPSHOT, sandbox_id=BOX, sandbox="box", reason="manual", created_at=now(), image=IMAGE, **fields
    )
    repository.save(manifest)
    settings = Settings(image="i").model_dump()
    row = SandboxRow(id=BOX, name="box", settings=settings, image=IMAGE.model_dump(), published=True)
    repository.db.run(sandboxes.add, row, manifest.row(None))
    change(repository)
    return repository


def change(repository, *, deleted=False):
    row = repository.db.run(sandboxes.update_row, repository.db.run(sandboxes.by_id, BOX))
    same = {
        name: getattr(row, name) for name in ("id", "name", "generation", "created_at", "head", "settings")
    }
    database = repository.identity.database
    repository.save(
        SandboxRecord(**same, database=database, deleted=deleted, image=IMAGE, snapshot_labels={})
    )
    if deleted:
        repository.delete(Manifest, repository.db.run(snapshots.drop_unlabelled, BOX))
        repository.db.run(sandboxes.drop, row)


def replace(repository, key, old, new):
    data = repository.store.get(key)
    assert old in data
    repository.store.put(key, data.replace(old, new))


@pytest.fixture
def corrupt_pack(repository):
    """Corrupt the indexed copy of the file, and return its pack. Another pack has an intact copy."""
    repository.write_pack({BLOB: packs.compress(DATA)})
    [place] = repository.db.run(index.locate, [BLOB])
    replace(repository, packs.key(place.pack), DATA, DATA.upper())
    return place.pack


@pytest.mark.parametrize("first", [True, False])
def test_recovery_takes_the_good_copy(corrupt_pack, connect, monkeypatch, first):
    fresh = connect("fresh")
    order = sorted(fresh.stored_packs().items(), key=lambda item: item[0] == corrupt_pack, reverse=first)
    monkeypatch.setattr(fresh, "stored_packs", lambda: dict(order))
    monkeypatch.setattr(fresh.transfers, "map", map)
    recover(fresh, quiet)
    assert fresh.read_one(BLOB) == DATA


@pytest.mark.parametrize("work", [collect, verify])
def test_a_spare_copy_replaces_a_corrupt_one(repository, corrupt_pack, work):
    work(repository, quiet)
    assert repository.read_one(BLOB) == DATA
    collect(repository, quiet)
    assert verify(repository, quiet).ok


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        (Manifest.key(SNAPSHOT), b'"cwd":"/"', b'"cwd":"."'),
        (Manifest.key(SNAPSHOT), b'"format":1', b'"format":3'),
        (SandboxRecord.key(BOX), b'"generation":1', b'"generation":0'),
        (SandboxRecord.key(BOX), b'"checksum"', b'"checksun"'),
    ],
)
def test_a_changed_byte_in_a_record_is_named(repository, connect, key, old, new):
    replace(repository, key, old, new)
    assert [(item.object, item.fault) for item in verify(repository, quiet).damage] == [(key, "damaged")]
    assert key in " ".join(recover(connect("fresh"), quiet).warnings)


@pytest.mark.parametrize("since", ["changed", "deleted", "deleted and collected"])
def test_an_older_database_is_refused(repository, connect, tmp_path, since):
    with repository.db.engine.connect() as connection:
        connection.exec_driver_sql(f"VACUUM INTO '{tmp_path}/backup'")
    change(repository, deleted="deleted" in since)
    if "collected" in since:
        collect(repository, quiet)
    check_not_behind(repository)
    pair(backup := connect("backup"))
    with fails(ConflictError, "store_mismatch", "older than the store"):
        collect(backup, quiet)


def test_a_recovery_can_be_undone_until_its_database_changes_something(repository, connect):
    for name in ("drill", "again"):
        assert "shut out" in recover(connect(name), quiet).notes[0]
    with fails(UnavailableError, "store_unavailable", "store reclaim"):
        repository.ping()
    assert reclaim(repository) and not reclaim(repository)
    repository.ping()
    with fails(ConflictError, "store_mismatch"):
        reclaim(connect("again"))

    recover(other := connect("other"), quiet)
    for _ in range(5):  # so that generations alone would not tell
        repository.db.run(sandboxes.update_row, repository.db.run(sandboxes.by_id, BOX))
    pair(other)
    change(other)
    with fails(ConflictError, "store_mismatch", "has changed 'box'"):
        reclaim(repository)
