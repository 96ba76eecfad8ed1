"""Fixtures. All use the real engine, and fail without one."""

import uuid
from contextlib import ExitStack, suppress

import pytest

from sandboxd import NotFoundError
from tests.support import images
from tests.support.backends import cluster, minio, postgres  # noqa: F401
from tests.support.cluster import leave_the_network
from tests.support.daemon import Daemon
from tests.support.proxy import engine_proxy
from tests.support.sites import Sites
from tests.support.tampering import TamperedDaemon

# Where the invariants of docs/architecture.md are tested. CI runs all of these, slow or not.
INVARIANTS = (
    *("lifecycle/", "snapshots/", "db/", "link/", "runtimes/", "cluster/", "promises/"),
    *("guest/snapshot/", "service/snapshots/", "service/commands/test_ids.py", "service/test_peek.py"),
)


def pytest_addoption(parser):
    parser.addoption("--runtime", choices=("docker", "kubernetes"), default="docker")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        path = item.path.relative_to(config.rootpath / "tests").as_posix()
        if path.startswith(INVARIANTS) and not item.get_closest_marker("longer"):
            item.add_marker(pytest.mark.invariant)


def pytest_sessionstart(session):
    if session.config.getoption("runtime") == "kubernetes":
        leave_the_network(with_slow_tests="not slow" not in session.config.getoption("markexpr"))


def pytest_ignore_collect(collection_path, config):
    if collection_path.name in ("engines", "vm"):  # `make test-engines` names these folders
        return True
    return (collection_path.name == "cluster" and config.getoption("runtime") != "kubernetes") or None


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    with Sites(tmp_path_factory.mktemp("sites")) as sites:
        yield sites


@pytest.fixture(scope="session")
def daemon(tmp_path_factory, sites, cluster):  # noqa: F811
    """Shared by all tests that do it no harm."""
    if cluster:
        cluster.load(images.default())
    daemon = Daemon(
        tmp_path_factory.mktemp("daemon"), cluster, pool_size=1, reconcile_interval=10, **sites.settings
    )
    with daemon.serving():
        yield daemon


@pytest.fixture(scope="session")
def _tampered(tmp_path_factory):
    settings = {"image": images.busybox(), "max_running": 3, "max_kept": 1}
    with TamperedDaemon(tmp_path_factory.mktemp("tampered"), **settings).serving() as daemon:
        yield daemon


@pytest.fixture
def tampered(_tampered):
    """Shared by tests that inject faults and undo them. It runs three sandboxes at most, and keeps one."""
    yield _tampered
    print(_tampered.log[-3000:])
    for info in list(_tampered.client.sandboxes()):
        _tampered.client.sandbox(info.name, create=False).delete()


@pytest.fixture
def new_daemon(tmp_path, cluster):  # noqa: F811
    """Makes daemons of a test's own, not yet started. Their sandboxes are busybox, which is quick."""
    with ExitStack() as stack:

        def make(cluster=cluster, **settings):
            daemon = Daemon(
                tmp_path / uuid.uuid4().hex[:6], cluster, **{"image": images.busybox(), **settings}
            )
            stack.callback(lambda: print(daemon.log if daemon.process else ""))
            stack.callback(daemon.close)
            return daemon

        yield make


@pytest.fixture
def name(daemon):
    """A free name. Every sandbox whose name starts with it is deleted afterwards."""
    name = f"t-{uuid.uuid4().hex[:8]}"
    yield name
    for info in list(daemon.client.sandboxes(prefix=name)):
        with suppress(NotFoundError):
            daemon.client.sandbox(info.name, create=False).delete()


@pytest.fixture
def box(daemon, name):
    """A sandbox of the default image."""
    return daemon.client.sandbox(name)


@pytest.fixture
def small(daemon, name):
    """A busybox sandbox, for tests that stop it often."""
    return daemon.client.sandbox(f"{name}-small", image=images.busybox())


@pytest.fixture
def engine():
    """A proxy to the engine. Start a daemon with its `env`."""
    proxy = engine_proxy()
    yield proxy
    proxy.down()
