"""What the daemon checks as it starts."""

import asyncio
import hashlib
import json
import shutil
import stat

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from docker.transport.unixconn import UnixHTTPConnection

from sandboxd import Client
from sandboxd.db import Database
from sandboxd.db.tables import Base
from sandboxd.errors import ConflictError, UnavailableError
from sandboxd.runtimes.docker import DockerRuntime
from tests.support.boxes import fails, run
from tests.support.daemon import Daemon, wait_for


def refused(daemon):
    with pytest.raises(AssertionError, match="the daemon exited"):
        daemon.start()
    assert daemon.process.returncode != 0 and "Traceback" not in daemon.log
    return daemon.log


def test_the_token_is_private_and_local_clients_find_it(daemon, monkeypatch):
    assert stat.S_IMODE((daemon.data_dir / "token").stat().st_mode) == 0o600
    monkeypatch.delenv("SANDBOXD_TOKEN", raising=False)
    for key in ("SANDBOXD_URL", "SANDBOXD_DATA_DIR"):
        monkeypatch.setenv(key, daemon.env[key])
    assert list(Client().sandboxes(prefix="nothing")) == []
    assert daemon.token not in daemon.log


def test_a_second_daemon_is_refused(daemon, tmp_path):
    assert "Another sandboxd is using the data folder" in refused(Daemon(tmp_path, data_dir=daemon.data_dir))


def test_a_second_daemon_on_the_same_database_is_refused(daemon, tmp_path):
    second = Daemon(tmp_path, database_url=f"sqlite:///{daemon.data_dir}/sandboxd.db", store_url=daemon.store)
    assert "Another sandboxd is using the database" in refused(second)


@pytest.mark.slow
def test_a_store_and_a_database_that_do_not_belong_together(daemon, new_daemon, tmp_path):
    assert f"belongs to installation {daemon.installation}" in refused(new_daemon(store_url=daemon.store))
    own = new_daemon().start()
    own.stop()
    shutil.move(own.store, tmp_path / "moved")
    own.store.mkdir()
    assert "is empty or has lost" in refused(own)


@pytest.mark.slow
def test_data_from_a_newer_release_is_refused(new_daemon):
    daemon = new_daemon().start()
    daemon.stop()
    (daemon.store / "installation").write_text(json.dumps({"format": 2, "id": daemon.installation}))
    assert "written by a newer sandboxd" in refused(daemon)
    daemon.sql("UPDATE alembic_version SET version_num = '9999'")
    with fails(ConflictError, "database_too_new"):
        Database(f"sqlite:///{daemon.data_dir}/sandboxd.db").migrate()


def test_migrations_make_the_tables_that_the_code_expects(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/db")
    db.migrate()
    with db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.slow
def test_the_engine_is_found_through_the_docker_context(new_daemon, engine, tmp_path):
    meta = tmp_path / "docker/contexts/meta" / hashlib.sha256(b"other").hexdigest()
    meta.mkdir(parents=True)
    endpoints = {"docker": {"Host": engine.env["DOCKER_HOST"], "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(json.dumps({"Name": "other", "Metadata": {}, "Endpoints": endpoints}))
    (tmp_path / "docker/config.json").write_text('{"currentContext": "other"}')
    daemon = new_daemon().start(env={"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": ""})
    assert run(daemon.client.sandbox("a"), "echo hi") == "hi\n"
    engine.down()
    wait_for(lambda: daemon.http.get(f"{daemon.url}/healthz").status_code == 503)


def test_a_socket_that_the_user_may_not_open_is_explained(monkeypatch, tmp_path):
    def forbid(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    monkeypatch.setattr(UnixHTTPConnection, "connect", forbid)  # root may open any socket
    with fails(UnavailableError, "engine_unavailable", "docker group"):
        asyncio.run(DockerRuntime("unused", 64, None).ping())
