"""Runs this folder's tests on both stores and both databases. `make test` skips most on the second pair."""

import uuid
from contextlib import ExitStack

import pytest

from tests.support import images
from tests.support.daemon import Daemon

BACKENDS = ["folder-sqlite", pytest.param("s3-postgres", marks=pytest.mark.slow)]


def on_backend(request, folder, backend, **settings):
    daemon = Daemon(folder, image=images.busybox(), **settings)
    if backend == "s3-postgres":
        minio, postgres = request.getfixturevalue("minio"), request.getfixturevalue("postgres")
        daemon.settings |= {"store_url": minio.new_url(), "database_url": postgres.new_url()}
        daemon.env |= minio.env
    return daemon


@pytest.fixture(scope="session")
def _shared(request, tmp_path_factory):
    """Starts one daemon per backend, at first use. A parametrised fixture would restart it instead."""
    started = {}
    with ExitStack() as stack:

        def get(backend):
            if backend not in started:
                daemon = on_backend(request, tmp_path_factory.mktemp(backend), backend, reconcile_interval=10)
                stack.callback(daemon.close)
                started[backend] = daemon.start()
            return started[backend]

        yield get
        assert not [daemon.log for daemon in started.values() if "Traceback" in daemon.log]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def daemon(backend, _shared):
    return _shared(backend)


@pytest.fixture
def new_daemon(request, backend, tmp_path):
    with ExitStack() as stack:

        def make(**settings):
            daemon = on_backend(request, tmp_path / uuid.uuid4().hex[:6], backend, **settings)
            stack.callback(lambda: print(daemon.log if daemon.process else ""))
            stack.callback(daemon.close)
            return daemon

        yield make
