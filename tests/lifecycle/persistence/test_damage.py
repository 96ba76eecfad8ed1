"""A damaged store, while a container still has the good files."""

import random
import subprocess
import sys

import pytest

from sandboxd import ServerError, UnavailableError
from sandboxd.snapshots import packs
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for

SMALL = random.Random(1).randbytes(50_000)


def corrupt(daemon, blob):
    [(pack, middle)] = daemon.sql("SELECT pack, start + length / 2 FROM blobs WHERE id = :id", id=blob)
    data = bytearray(daemon.objects.get(packs.key(pack)))
    data[middle] ^= 0xFF
    daemon.objects.put(packs.key(pack), data)


def stored_packs(daemon):
    return {key for key, _ in daemon.objects.list("packs")}


@pytest.mark.slow
def test_no_container_goes_while_its_head_is_known_to_be_damaged(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", snapshot_interval=None)
    empty = box.snapshot().id
    box.write_file("/f", SMALL)

    def spoil():
        corrupt(daemon, packs.blob_id(SMALL))
        assert not daemon.client.verify_store().ok

    def check_mended():
        assert not daemon.containers(box) and daemon.client.verify_store().ok

    box.stop()
    box.exec("true")
    spoil()  # while it runs
    cycle(box)
    check_mended()

    for remove_kept in (lambda: cycle(box), lambda: box.rollback(empty)):
        assert box.read_file("/f") == SMALL
        head = box.stop().snapshot
        spoil()
        remove_kept()
        check_mended()

    box.rollback(head)
    box.exec("true")
    box.stop()
    spoil()
    daemon.settings["max_kept"] = 0
    box = daemon.restart().client.sandbox("a", wake=False)
    wait_for(lambda: not daemon.containers(box))
    check_mended()
    assert box.read_file("/f") == SMALL


@pytest.mark.slow
def test_a_running_sandbox_outlives_the_loss_of_its_head(new_daemon):
    daemon = new_daemon().start()
    client = daemon.client
    box = client.sandbox("a", snapshot_interval=None)
    good = box.snapshot().id

    def lose_a_snapshot(n):
        before = stored_packs(daemon)
        run(box, f"mkdir -p /d; echo {n} > /d/f; echo {n} > /kept{n}")
        lost = box.snapshot().id
        for key in stored_packs(daemon) - before:
            daemon.objects.delete(key)
        run(box, "echo newer > /d/f")
        return lost

    lost = lose_a_snapshot(1)
    assert [(version.snapshot, version.change) for version in box.history("/d/f")] == [(lost, "damaged")]
    assert not client.store_usage().complete
    assert run(box.fork("b"), "cat /d/f /kept1") == "newer\n1\n"
    client.snapshot(lost).delete()

    lost = lose_a_snapshot(2)  # and nothing has noticed
    undo = box.rollback(good).replaced_snapshot
    assert client.snapshot(undo).read_file("/kept2") == b"2\n"
    client.snapshot(lost).delete()
    client.collect_garbage()
    assert client.verify_store().ok and client.store_usage().complete


@pytest.mark.parametrize("collect_first", [True, False])
@pytest.mark.slow
def test_a_damaged_image_is_read_again(new_daemon, collect_first):
    daemon = new_daemon().start()
    client = daemon.client
    wait_for(lambda: list(daemon.objects.list("images")))
    if collect_first:
        for key in stored_packs(daemon):
            daemon.objects.delete(key)
    else:
        [(chunk,)] = daemon.sql("SELECT id FROM blobs ORDER BY length DESC LIMIT 1")
        corrupt(daemon, chunk)
    assert any(each.images for each in client.verify_store().damage)
    if collect_first:
        client.collect_garbage()
    box = client.sandbox("a")
    box.snapshot()
    client.collect_garbage()
    assert client.verify_store().ok
    cycle(box)
    assert run(box, "echo hi") == "hi\n"


@pytest.mark.slow
def test_a_path_that_cannot_be_put_back_stays_as_it_was(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", snapshot_interval=None)
    box.write_file("/d/f", data := random.Random(2).randbytes(10 << 20))  # more than is read ahead
    source = box.snapshot().id
    run(box, "echo good > /d/f; chown 7 /d/f")
    corrupt(daemon, packs.blob_id(data[-(256 << 10) :]))
    with fails(ServerError, "snapshot_damaged") as caught:
        box.restore(source, "/d/f")
    assert box.info().snapshot in caught.value.detail
    wait_for(lambda: run(box, "ls -A /d") == "f\n")
    assert run(box, "cat /d/f; stat -c %u /d/f") == "good\n7\n"


@pytest.mark.slow
def test_a_store_that_was_recovered_by_mistake_is_taken_back_with_unsaved_files(new_daemon, tmp_path):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", snapshot_interval=None)
    box.snapshot()
    run(box, "echo unsaved > /f")

    def store(*words):
        subprocess.run([sys.executable, "-m", "sandboxd", "store", *words], env=daemon.env, check=True)

    store("recover", "--data-dir", tmp_path / "drill", "--store-url", daemon.store)
    with fails(UnavailableError, "store_unavailable", "recovered into another database"):
        box.stop()
    daemon.stop()
    store("reclaim")
    box = daemon.start().client.sandbox("a")
    cycle(box)
    assert run(box, "cat /f") == "unsaved\n"
