"""Tests that garbage collection makes its requests to the store concurrently."""

import stat
import threading
from contextlib import suppress

import pytest

from sandboxd import UnavailableError
from sandboxd.db import Database, sandboxes
from sandboxd.db.tables import SandboxRow, now
from sandboxd.guest.protocol.changes import Attributes, pack
from sandboxd.models import Settings
from sandboxd.snapshots import packs
from sandboxd.snapshots.intake import Intake
from sandboxd.snapshots.maintenance.collection import collect
from sandboxd.snapshots.maintenance.verification import verify
from sandboxd.snapshots.pairing import pair
from sandboxd.snapshots.records import Manifest
from sandboxd.snapshots.repository import Repository
from sandboxd.snapshots.stores import open_store
from tests.snapshots.maintenance.test_maintenance import IMAGE, quiet

SANDBOXES = 80  # more than one batch
TOGETHER = 4


def add_sandbox(repository, number):
    """Add a sandbox with one snapshot in a small pack, and a pack of garbage. Return its file's content."""
    data, intake = f"file {number}".encode(), Intake(repository, None)
    root = Attributes(stat.S_IFDIR, 0, 0, 0, 0, None, None, None)
    file = root._replace(mode=stat.S_IFREG, size=len(data))
    [message] = pack([(["put", "", *root], b""), (["put", "/f", *file], b""), (["data", 0, len(data)], data)])
    intake.take(message)
    tree, _ = intake.finish()
    key = f"{number:016x}"
    fields = {"tree": tree, "base": tree, "parent": None, "source": None, "size_bytes": 0, "stored_bytes": 0}
    manifest = Manifest(
        id=key, sandbox_id=key, sandbox=key, reason="manual", created_at=now(), image=IMAGE, **fields
    )
    repository.save(manifest)
    row = SandboxRow(id=key, name=key, settings=Settings(image="i").model_dump(), image=IMAGE.model_dump())
    repository.db.run(sandboxes.add, row, manifest.row(None))
    repository.write_pack({packs.blob_id(data * 2): packs.compress(data * 2)})
    return data


@pytest.fixture
def repository(tmp_path):
    repository = Repository(open_store(None, tmp_path), Database(f"sqlite:///{tmp_path}/db"))
    repository.db.migrate()
    pair(repository)
    repository.files = [add_sandbox(repository, number) for number in range(SANDBOXES)]
    return repository


@pytest.mark.parametrize(
    ("step", "method"),
    [("Marking what is in use", "get"), ("Sweeping packs", "get"), ("Sweeping packs", "delete")],
)
def test_requests_for_packs_overlap(repository, monkeypatch, step, method):
    original, steps, met = getattr(repository.store, method), [], threading.Event()
    barrier = threading.Barrier(TOGETHER, met.set, timeout=20)

    def waiting_for_others(key, *arguments):
        if packs.is_key(key) and steps[-1] == step and not met.is_set():
            with suppress(threading.BrokenBarrierError):
                barrier.wait()
                barrier.abort()
        return original(key, *arguments)

    monkeypatch.setattr(repository.store, method, waiting_for_others)
    report = collect(repository, lambda progress: steps.append(progress.step))
    assert met.is_set()
    assert (report.deleted_packs, report.repacked_packs) == (SANDBOXES, SANDBOXES)
    assert len(repository.stored_packs()) == 1
    assert set(repository.read(map(packs.blob_id, repository.files)).values()) == set(repository.files)


def test_a_full_store_loses_its_garbage_and_nothing_else(repository, monkeypatch):
    def full(key, data):
        raise UnavailableError("store_unavailable", "The store is full.")

    monkeypatch.setattr(repository.store, "put", full)
    with pytest.raises(UnavailableError):
        collect(repository, quiet)
    assert len(repository.stored_packs()) == SANDBOXES
    assert not [damage for damage in verify(repository, quiet).damage if damage.object.startswith("packs")]
