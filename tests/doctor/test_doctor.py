import json
import os
import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import pytest

from sandboxd.config import Config
from sandboxd.doctor import containers, examine
from sandboxd.installation import connect, open_installation
from sandboxd.runtimes.docker import guest_volume
from sandboxd.runtimes.docker import images as our_images
from sandboxd.snapshots.pairing import pair
from tests.support import images, launcher
from tests.support.boxes import moved_away
from tests.support.daemon import free_port, wait_for
from tests.support.proxy import Proxy

CHECKS = ["folder", "engine", "limits", "image", "network", "database", "store", "disk", "daemon"]


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Sets variables. By default they name a new installation, and a port that nothing listens on."""

    def change(**values):
        for key, value in values.items():
            monkeypatch.setenv(key if key.isupper() else f"SANDBOXD_{key.upper()}", str(value))

    images.default()
    for key in [key for key in os.environ if key.startswith("SANDBOXD_")]:
        monkeypatch.delenv(key)
    change(data_dir=tmp_path / "data", port=free_port(), min_free_mb=0)
    return change


def install():
    """Set up the database and the store, as a daemon's first start does."""
    with open_installation(Config()) as repository:
        connect(repository)
        pair(repository)
        repository.db.engine.dispose()
    return repository


def faults():
    """Return each fault's detail and remedy, by the name of its check."""
    found = [finding for finding in examine(Config()) if finding.status == "fault"]
    assert all(finding.remedy for finding in found)
    return {finding.check: f"{finding.detail} {finding.remedy}" for finding in found}


def assert_only(check, *parts):
    found = faults()
    assert list(found) == [check] and all(part in found[check] for part in parts), found


def doctor(*words, env=os.environ):
    done = launcher.run([sys.executable, "-m", "sandboxd", "doctor", *words], env=dict(env))
    assert not done.stderr
    return done


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_beside_a_running_daemon(daemon):
    done = doctor("--json", env=daemon.env | {"SANDBOXD_MIN_FREE_MB": "0"})
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (0, True), report
    assert [(finding["check"], finding["status"]) for finding in report["checks"]] == [
        (name, "ok") for name in CHECKS
    ]


def test_it_changes_nothing_before_the_first_start_or_after(settings, tmp_path):
    done = doctor()
    assert done.returncode == 0 and "sandboxd serve" in done.stdout and not contents(tmp_path)
    install()
    before = contents(tmp_path)
    assert not faults() and contents(tmp_path) == before


def test_a_bad_setting(settings):
    settings(max_running=0)
    done = doctor("--json")
    [finding] = json.loads(done.stdout)["checks"]
    assert (done.returncode, finding["status"]) == (1, "fault") and "MAX_RUNNING" in finding["detail"]


def test_the_data_folder_and_the_disk(settings, tmp_path):
    settings(min_free_mb=10**12)
    assert_only("disk", "SANDBOXD_MIN_FREE_MB")
    install()
    (token := tmp_path / "data/token").write_text("token")
    token.chmod(0o644)
    assert next(examine(Config())).remedy == f"Run: chmod 600 {token}"
    settings(data_dir=token / "below")
    assert f"{token} is not a folder" in faults()["folder"]


def test_the_engine(settings, engine, monkeypatch):
    settings(**engine.env, direct_network="sandboxd-test-absent")
    assert_only("engine", "docker network create sandboxd-test-absent")
    engine.down()
    assert_only("engine", "Cannot reach", "Start it")
    monkeypatch.setattr(containers, "TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings(DOCKER_HOST=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        assert_only("engine", "timed out")


def test_the_images(settings, monkeypatch, tmp_path):
    monkeypatch.setattr(our_images, "DOCKERFILE", "a recipe that was never built")
    assert {finding.check: finding.status for finding in examine(Config())}["image"] == "warning"
    settings(base_image="bootstrap", PATH=tmp_path)
    assert_only("image", "mmdebstrap")
    settings(image="sandboxd-test:absent")
    assert_only("image", "docker pull sandboxd-test:absent")


def test_the_network(settings, monkeypatch):
    def network():
        [finding] = [finding for finding in examine(Config()) if finding.check == "network"]
        assert finding.status == "warning" and "only port 443" in finding.detail
        return f"{finding.detail} {finding.remedy}"

    rules = guest_volume.SOURCES["system/redirect.py"].replace(b'"redir"', b'"absent"')
    monkeypatch.setitem(guest_volume.SOURCES, "system/redirect.py", rules)  # as if the kernel lacked a module
    assert "The kernel refused the nftables rules" in network()
    settings(egress_redirect=False)
    assert "Unset SANDBOXD_EGRESS_REDIRECT" in network()


def test_a_cluster_that_is_away(settings, tmp_path):
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    settings(runtime="kubernetes", KUBECONFIG=tmp_path / "kubeconfig", no_proxy="127.0.0.1")
    assert_only("cluster", "Cannot reach the cluster", "Connection refused")


def test_sqlite_and_a_folder(settings, tmp_path):
    repository, file = install(), tmp_path / "data/sandboxd.db"
    with moved_away(tmp_path / "data/store"):
        assert_only("store", "No such file", "Mount its disk")
    with moved_away(file):
        assert_only("store", "the database is new", "sandboxd store recover")

    shutil.copy(file, tmp_path / "backup")
    repository.count_collection()
    repository.db.engine.dispose()
    shutil.copy(tmp_path / "backup", file)
    assert_only("store", "older than the store", "sandboxd store recover")

    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE installation SET id = 'another'")
    assert_only("store", "belongs to installation", "SANDBOXD_STORE_URL")
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    assert_only("database", "newer sandboxd", "Upgrade")
    file.write_bytes(file.read_bytes()[:-4096] + b"\xff" * 4096)
    assert_only("database", "damaged", "sandboxd store recover")
    file.write_bytes(b"no database" * 100)
    assert_only("database", "not a database", "sandboxd store recover")
    settings(database_url="mysql://nobody@127.0.0.1/none")
    assert_only("database", "postgresql://")


@pytest.mark.slow
def test_postgresql_and_s3(settings, postgres, minio):
    proxy = Proxy(socket.AF_INET, (postgres.host, postgres.port))
    url = postgres.new_url().replace(f"{postgres.host}:{postgres.port}", f"127.0.0.1:{proxy.port}")
    settings(database_url=url, store_url=(store := minio.new_url()), **minio.env)
    assert not faults()
    assert store.split("/")[2] not in [bucket["Name"] for bucket in minio.client.list_buckets()["Buckets"]]
    install()
    assert not faults()

    settings(store_url=minio.new_url())
    assert_only("store", "NoSuchBucket", "SANDBOXD_STORE_URL")
    settings(store_url=store, AWS_SECRET_ACCESS_KEY="wrong-key")
    assert_only("store", "SignatureDoesNotMatch", "the keys")
    bare = url.replace(f":{postgres.password}", "")
    settings(database_url=f"{bare}?password=wrong-password", **minio.env)
    assert_only("database", "authentication failed")
    assert "wrong-password" not in faults()["database"]

    proxy.down()
    settings(database_url=url, AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy.port}")
    found = faults()
    assert "refused" in found["database"] and "AWS_ENDPOINT_URL" in found["store"]
    assert postgres.password not in str(found)


def test_the_daemon(settings, daemon, minio, new_daemon):
    settings(url=daemon.url)
    assert_only("daemon", "no token", "SANDBOXD_TOKEN")
    settings(token="wrong")
    assert_only("daemon", "does not take the token")
    settings(url=minio.env["AWS_ENDPOINT_URL"])
    assert_only("daemon", "is not sandboxd", "SANDBOXD_PORT")
    settings(url="nonsense")
    assert_only("daemon", "SANDBOXD_URL")
    waiting = new_daemon().start(env={"DOCKER_HOST": f"tcp://127.0.0.1:{free_port()}"}, ready=False)
    settings(url=waiting.url)
    assert "Cannot reach the Docker engine" in wait_for(faults)["daemon"]
