"""A daemon removes only what carries its own installation's label."""

import uuid

import pytest

from tests.support import images
from tests.support.boxes import run
from tests.support.daemon import wait_for


@pytest.fixture
def volume():
    """Unused, as the volume of a user's stopped database may be."""
    volume = images.engine().volumes.create(f"stranger-{uuid.uuid4().hex[:8]}")
    yield volume
    volume.remove()


def test_only_our_own_unused_volumes_are_removed(daemon, volume):
    volumes = images.engine().volumes
    ours = volumes.create(f"{volume.name}-ours", labels={"sandboxd.installation": daemon.installation})
    wait_for(lambda: not volumes.list(filters={"name": ours.name}))
    assert volumes.get(volume.name)


def test_a_strangers_container_that_took_the_name_of_ours_is_left_alone(daemon, small):
    run(small, "echo kept > file")
    small.stop()
    [kept] = daemon.containers(small)
    kept.remove()
    stranger = images.engine().containers.create(images.busybox(), ["true"], name=kept.name)
    try:
        assert run(small, "cat file") == "kept\n"
        small.delete()
        assert images.engine().containers.get(stranger.id).status == "created"
    finally:
        stranger.remove()
