"""Fixtures for the servers that a daemon uses. They fail if a program is missing."""

import os
from contextlib import nullcontext

import pytest

from .cluster import Cluster
from .services import Minio, Postgres


@pytest.fixture(scope="session")
def postgres(cluster):
    with Postgres(_reachable(cluster)) as server:
        yield server


@pytest.fixture(scope="session")
def minio(cluster):
    with pytest.MonkeyPatch.context() as patch:
        # The developer's own, such as AWS_ENDPOINT_URL_S3, could lead a test to a real account.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        with Minio(_reachable(cluster)) as server:
            yield server


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """None on Docker."""
    with Cluster() if pytestconfig.getoption("runtime") == "kubernetes" else nullcontext() as cluster:
        yield cluster


def _reachable(cluster):
    return cluster.address if cluster else "127.0.0.1"
