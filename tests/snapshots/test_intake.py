"""Tests which changes the daemon accepts from a guest during a capture."""

import stat

import pytest

from sandboxd import ServerError, TooLargeError
from sandboxd.db import Database
from sandboxd.guest.protocol.changes import CHUNK, pack
from sandboxd.snapshots.intake import Intake
from sandboxd.snapshots.pairing import pair
from sandboxd.snapshots.repository import Repository
from sandboxd.snapshots.stores import open_store
from sandboxd.snapshots.trees import Trees
from tests.fuzz.seeds import put
from tests.support.boxes import fails


@pytest.fixture
def repository(tmp_path):
    repository = Repository(open_store(None, tmp_path), Database(f"sqlite:///{tmp_path}/db"))
    repository.db.migrate()
    pair(repository)
    return repository


def take(repository, *records, base=None):
    intake = Intake(repository, base)
    for message in pack([put("", stat.S_IFDIR), *records]):
        intake.take(message)
    return intake.finish()


def test_a_tree_is_the_same_however_it_came_about(repository):
    files = [put(f"/{n}") for n in range(1000)]
    at_once, _ = take(repository, *files)
    half, _ = take(repository, put("/extra"), *reversed(files[500:]))
    in_steps, root = take(repository, (["gone", "/extra"], b""), *files[:500], base=half)
    assert in_steps == at_once
    assert list(Trees(repository).children(root)) == sorted(map(str, range(1000)))


@pytest.mark.parametrize(
    "records",
    [
        [put("/../x")],
        [put("/a/.")],
        [put("/a//b")],
        [put("relative")],
        [put("/a\0")],
        [put("/proc/1")],
        [put("/etc/hosts")],
        [put("/\udcc3\udca9")],
        [put("")],
        [put("/a", stat.S_IFBLK)],
        [put("/a", uid=-1)],
        [put("/a", size="1")],
        [put("/a", target="0" * 64)],
        [put("/a", stat.S_IFDIR, target="0" * 64)],
        [put("/a", stat.S_IFLNK)],
        [put("/a", xattrs={"user.a": "not hex"})],
        [put("/a", xattrs={"user.a": "00  00"})],
        [(["meta", *put("/a")[0][1:]], b"")],
        [(["data", 0, 1], b"x")],
        [put("/a", size=1), (["data", 0, 2], b"xx")],
        [put("/a", size=CHUNK * 3), (["data", CHUNK, 1], b"x"), (["data", 0, 1], b"x")],
        [put("/a", size=CHUNK * 3), (["same", 0], b"")],
        [([], b"")],
    ],
    ids=lambda records: ascii(records[-1][0])[:50],
)
def test_what_no_filesystem_could_hold_is_refused(repository, records):
    with fails(ServerError, "guest_failed"):
        take(repository, *records)


@pytest.mark.parametrize(
    ("path", "size", "offset"),
    [("/new", 2 * CHUNK, 0), ("/a", 2 * CHUNK, CHUNK), ("/a", 1, 0), ("/a", 2 * CHUNK, 1), ("/a", 9, "0")],
)
def test_only_a_chunk_that_the_base_has_there_can_be_reused(repository, path, size, offset):
    file = put("/a", size=2 * CHUNK)
    base, _ = take(repository, file, (["data", 0, CHUNK], b"x" * CHUNK))
    assert take(repository, file, (["same", 0], b""), base=base)[0] == base
    with fails(ServerError, "guest_failed"):
        take(repository, put(path, size=size), (["same", offset], b""), base=base)


def test_too_many_changes_are_refused_by_name(repository, monkeypatch):
    monkeypatch.setattr("sandboxd.snapshots.intake.MAX_CHANGES", 10)
    with fails(TooLargeError, "too_many_files", "Delete some"):
        take(repository, *(put(f"/{n}") for n in range(20)))


def test_a_directory_that_could_not_be_read_again_is_refused(repository, monkeypatch):
    monkeypatch.setattr("sandboxd.snapshots.packs.MAX_BLOB", 1000)
    with fails(ServerError, "guest_failed", "too large"):
        take(repository, put("/a", xattrs={"user.a": "00" * 1000}))
