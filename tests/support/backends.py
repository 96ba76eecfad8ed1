"""Fixtures for the servers that a daemon can keep its state in. They fail if a program is missing."""

import os

import pytest

from .services import Minio, Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with pytest.MonkeyPatch.context() as patch:
        # The developer's own, such as AWS_ENDPOINT_URL_S3, could lead a test to a real account.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        with Minio() as server:
            yield server
