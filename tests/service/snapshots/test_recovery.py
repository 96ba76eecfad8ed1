"""Tests rebuilding the database from the store, and that the wrong database is refused."""

import json
import shutil
import sys

import pytest

from tests.support import images, launcher
from tests.support.boxes import cycle, python, run, survey
from tests.support.daemon import wait_for
from tests.support.tampering import TamperedDaemon


def lose_the_host(daemon, postgres):
    daemon.close()
    for path in daemon.data_dir.iterdir():
        if path != daemon.store:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if "database_url" in daemon.settings:
        daemon.settings["database_url"] = postgres.new_url()


def everything(client):
    """The store does not know who called last, or when."""
    sandboxes = [info.model_dump(exclude={"caller_since", "last_used_at"}) for info in client.sandboxes()]
    return sandboxes, list(client.snapshots())


def recover(daemon):
    places = {
        f"SANDBOXD_{key.upper()}": value for key, value in daemon.settings.items() if key.endswith("_url")
    }
    command = [sys.executable, "-m", "sandboxd", "store", "recover", "--json"]
    return launcher.run(command, env=daemon.env | places)


def refusal(daemon):
    with pytest.raises(AssertionError, match="the daemon exited"):
        daemon.start()
    return daemon.log.splitlines()[-1]


@pytest.mark.parametrize("backend", [pytest.param("folder-sqlite", marks=pytest.mark.slow), "s3-postgres"])
def test_with_only_the_store_left(new_daemon, postgres, tmp_path):
    tag = f"sandboxd-test:{tmp_path.name[-20:]}-{id(tmp_path)}"
    images.build(f"FROM {images.opinionated()}\nLABEL for={tag}", tag=tag)
    daemon = new_daemon().start()
    client = daemon.client
    box = client.sandbox("box", image=tag, env={"A": "1"}, labels={"k": "v"})
    run(box, "head -c 3000000 /dev/urandom > /data/big; echo x > f; ln f twin; chmod 4711 f; B=2", shell="s")
    python(
        box,
        "from os import *; chown('/data/big', 7, 8); setxattr('/data/big', 'user.k', b'v')\n"
        "remove('/bin/vi')",
    )
    box.snapshot("marked")
    expected = survey(box, "/bin", "/data", "/srv", "/tmp")
    cycle(box)
    client.sandbox("unused", wake=False)
    for name in ("gone", "template"):
        doomed = client.sandbox(name)
        doomed.snapshot("keep" if name == "template" else None)
        doomed.delete()
    before = everything(client)

    lose_the_host(daemon, postgres)
    images.engine().images.remove(tag)
    assert "sandboxd store recover" in refusal(daemon)
    report = json.loads(recover(daemon).stdout)
    assert (report["sandboxes"], report["warnings"]) == (["box", "unused"], [])
    assert ["token" in report["supply_again"][0], "'unused'" in report["supply_again"][1]] == [True, True]
    assert "needs an empty one" in recover(daemon).stderr

    client = daemon.start().client
    assert everything(client) == before and client.verify_store().ok
    box = client.sandbox("box")
    assert survey(box, "/bin", "/data", "/srv", "/tmp") == expected
    assert run(box, "id -un; pwd; echo $A $B $FLAVOUR", shell="s") == "app\n/srv/app\n1 2 salt and pepper\n"
    assert daemon.containers(box)[0].image.tags == ["sandboxd-empty:1"]


@pytest.mark.slow
def test_from_a_damaged_store(new_daemon, postgres):
    daemon = new_daemon().start()
    store, heads = daemon.objects, {}
    for name in ("a", "b"):
        box = daemon.client.sandbox(name)
        for n in (1, 2):
            run(box, f"echo {name}{n} > f")
            heads[name] = box.snapshot()
    lose_the_host(daemon, postgres)
    for key in ("installation", f"snapshots/{heads['a'].id}", f"sandboxes/{heads['b'].sandbox_id}"):
        store.put(key, b"{")
    for key, _ in list(store.list("packs")):
        store.put(key, store.get(key)[:-20])

    warnings = " ".join(json.loads(recover(daemon).stdout)["warnings"])
    assert "The head of 'a' is lost" in warnings and "The record of 'b' is lost" in warnings
    daemon.start()
    assert [run(daemon.client.sandbox(name), "cat f") for name in "ab"] == ["a1\n", "b2\n"]


@pytest.mark.parametrize("backend", ["folder-sqlite"])
@pytest.mark.slow
def test_a_database_from_a_backup_is_refused(new_daemon, postgres, tmp_path):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    box.snapshot()
    daemon.sql("VACUUM INTO :path", path=str(tmp_path / "backup"))
    box.snapshot()

    def put_back():
        lose_the_host(daemon, postgres)
        shutil.copy(tmp_path / "backup", daemon.data_dir / "sandboxd.db")

    put_back()
    assert "The database is older than the store" in refusal(daemon)
    lose_the_host(daemon, postgres)
    assert recover(daemon).returncode == 0
    put_back()
    assert "has been recovered into another database" in refusal(daemon)


@pytest.mark.parametrize("backend", ["s3-postgres"])
@pytest.mark.slow
def test_one_daemon_a_database(new_daemon):
    first, second = new_daemon().start(), new_daemon()
    second.settings |= {key: first.settings[key] for key in ("database_url", "store_url")}
    assert "Another sandboxd is using the database" in refusal(second)
    box = first.client.sandbox("a")
    others = "datname = current_database() AND pid != pg_backend_pid()"
    first.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    wait_for(lambda: first.http.post("/store/gc").status_code == 200)
    assert box.stop().state == "stopped" and "Another sandboxd" in refusal(second)


def test_a_lost_record_gives_way_to_the_last_snapshot_even_if_the_clock_went_back(tmp_path):
    daemon = TamperedDaemon(tmp_path, image=images.busybox())
    with daemon.serving():
        box = daemon.client.sandbox("a")
        box.snapshot()
        with daemon.clock_moved(-24 * 3600):
            last = box.snapshot()
        record = daemon.store / "sandboxes" / box.info().id
        lose_the_host(daemon, None)
        record.unlink()
        assert recover(daemon).returncode == 0
        assert daemon.start().client.sandbox("a", create=False).info().snapshot == last.id
