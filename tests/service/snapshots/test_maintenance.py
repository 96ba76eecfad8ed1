"""Tests garbage collection, verification and usage on a running daemon."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import NotFoundError, ServerError
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for

HEAD_ONLY = {"all": 0, "hourly": 0, "daily": 0}
MB = 1_000_000


def noise(seed, size=2 * MB):
    return random.Random(seed).randbytes(size)


def test_collection_frees_what_usage_and_a_dry_run_promise(new_daemon):
    daemon = new_daemon().start()
    client = daemon.client
    a, b = client.sandbox("a"), client.sandbox("b")
    for box, path, data in ((a, "own", noise(1, 3 * MB)), (a, "both", noise(2)), (b, "both", noise(2))):
        box.write_file(path, data)
    a.stop()
    versions = []
    for n in range(3):
        b.write_file("f", noise(10 + n, MB))
        versions.append(b.snapshot("kept" if n == 0 else None).id)

    steps = []
    usage = client.store_usage(on_progress=steps.append)
    assert [
        (s.name, round(s.delete_frees_bytes / MB), round(s.purge_frees_bytes / MB)) for s in usage.sandboxes
    ] == [
        ("a", 3, 3),
        ("b", 2, 3),
    ]
    assert steps and usage.size_bytes > usage.stored_bytes > 8 * MB
    assert client.collect_garbage().freed_bytes < 10_000

    a.delete()
    foreign = [f"{folder}/theirs.txt" for folder in ("drafts", "images", "packs", "snapshots")]
    for key in foreign:
        daemon.objects.put(key, b"not ours")
    b.update(retention=HEAD_ONLY)
    before = daemon.stored_bytes()
    planned = client.collect_garbage(dry_run=True)
    assert daemon.stored_bytes() == before and len(list(b.snapshots())) == 3
    done = client.collect_garbage()
    assert planned == done.model_copy(update={"dry_run": True})
    assert done.expired_snapshots == [versions[1]] and done.repacked_packs and done.deleted_packs
    assert round(done.freed_bytes / MB) == round((before - daemon.stored_bytes()) / MB) == 4

    for key in foreign:
        assert daemon.objects.get(key) == b"not ours"
        daemon.objects.delete(key)
    assert client.snapshot(versions[2]).info().parent == versions[0] and client.verify_store().ok
    assert (
        len(list(daemon.objects.list("sandboxes"))) == 1 and len(list(daemon.objects.list("snapshots"))) == 2
    )
    cycle(b)
    assert b.read_file("both") == noise(2) and client.snapshot(versions[0]).read_file("f") == noise(10, MB)


@pytest.mark.slow
def test_collection_runs_by_itself_beside_snapshots_and_restores(new_daemon):
    """Content is written again after it has become garbage, which is when a collection could delete it."""
    daemon = new_daemon(gc_interval=1, cache_mb=1).start()

    def churn(seed):
        rng, box = random.Random(seed), daemon.client.sandbox(f"box{seed}", retention=HEAD_ONLY)
        for n in range(12):
            data = noise(rng.randrange(3), MB)
            box.write_file("f", data)
            assert daemon.client.snapshot(box.snapshot().id).read_file("f") == data
            if n % 4 == 3:
                cycle(box)
                assert box.read_file("f") == data
        return box

    with ThreadPoolExecutor(2) as pool:
        work, freed = [pool.submit(churn, seed) for seed in range(2)], 0
        while not all(future.done() for future in work):
            freed += daemon.client.collect_garbage().freed_bytes
        boxes = [future.result() for future in work]
    freed += sum(float(size) * 1e6 for size in re.findall(r"Collected .* ([\d.]+) MB", daemon.log))
    assert freed > MB and daemon.client.verify_store().ok
    boxes[0].snapshot()
    wait_for(lambda: len(list(boxes[0].snapshots())) == 1)
    assert sum(path.stat().st_size for path in daemon.data_dir.glob("cache/*")) <= 1 << 20


def test_damage_is_named_and_contained(new_daemon):
    daemon = new_daemon(cache_mb=0).start()
    store, box = daemon.objects, daemon.client.sandbox("a")
    box.write_file("old", "fine")
    good, known = box.snapshot(), dict(store.list("packs"))
    box.write_file("new", noise(1))
    first = box.snapshot()
    second = box.stop(evict=True).snapshot
    pack, _ = max((item for item in store.list("packs") if item[0] not in known), key=lambda item: item[1])

    def damage():
        report = daemon.client.verify_store()
        assert report.ok == (not report.damage)
        return {(item.object, item.fault, frozenset(s.id for s in item.snapshots)) for item in report.damage}

    assert damage() == set()
    for key, snapshots in [
        (pack, {first.id, second}),
        (f"snapshots/{good.id}", {good.id}),
        (f"sandboxes/{box.info().id}", {second}),
    ]:
        data = store.get(key)
        store.delete(key)
        assert damage() == {(key, "missing", frozenset(snapshots))}
        store.put(key, data[: len(data) // 2])
        assert damage() == {(key, "damaged", frozenset(snapshots))}
        store.put(key, data)
    whole = store.get(pack)
    store.put(pack, whole[:-3] + b"???")
    assert damage() == {(pack, "damaged", frozenset())}
    store.put(pack, whole[:MB] + bytes([whole[MB] ^ 1]) + whole[MB + 1 :])
    assert damage() == {(pack, "damaged", frozenset({first.id, second}))}

    with fails(ServerError, "snapshot_damaged", pack) as caught:
        box.exec("true")
    assert second in caught.value.detail
    box.rollback(good.id)
    assert run(box, "cat old") == "fine"
    with pytest.raises(NotFoundError):
        box.read_file("new")

    box.write_file("again", noise(1))  # the same content is stored again, which repairs all that needs it
    box.snapshot()
    assert daemon.client.snapshot(first.id).read_file("new") == noise(1)
