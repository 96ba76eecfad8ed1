import uuid

import pytest

from tests.support.sites import ONLY_SITES


@pytest.fixture(scope="session")
def kept_box(daemon):
    box = daemon.client.sandbox(f"network-{uuid.uuid4().hex[:8]}")
    yield box
    box.delete()


@pytest.fixture
def online(kept_box):
    """A sandbox of the default image that can reach only the tests' sites. Tests share it."""
    kept_box.update(network=ONLY_SITES, secrets={})
    return kept_box
