"""Saving never needs the engine's image."""

import uuid
from contextlib import suppress

import docker
import pytest

from tests.support import engines, images
from tests.support.boxes import cycle, end_reasons, run
from tests.support.daemon import wait_for

pytestmark = pytest.mark.skipif(
    engines.CURRENT == "podman", reason="it removes an image's containers with it"
)


@pytest.fixture
def tag():
    tag = f"sandboxd-test:{uuid.uuid4().hex[:8]}"
    build(tag, "v1")
    yield tag
    with suppress(docker.errors.APIError):
        remove(tag)


def build(tag, version):
    images.build(f"FROM {images.busybox()}\nRUN echo {version} {tag} > /version", tag=tag)


def remove(tag):
    images.engine().images.remove(tag, force=True)


@pytest.mark.slow
@pytest.mark.parametrize("change", [remove, lambda tag: build(tag, "v2")], ids=["removed", "rebuilt"])
@pytest.mark.parametrize("listings", ["kept", "lost"])
def test_a_kept_container_is_saved_after_its_image_went(new_daemon, tag, change, listings):
    daemon = new_daemon().start()  # with no pool, which would hold the image
    box = daemon.client.sandbox("a", image=tag)
    run(box, "echo first > file")
    box.stop()
    change(tag)
    run(box, "echo second >> file" + ("; rm -r /.sandboxd/local/listings" if listings == "lost" else ""))
    assert daemon.client.snapshot(box.snapshot().id).read_file("/file") == b"first\nsecond\n"
    cycle(box)
    assert run(box, "cat file /version") == f"first\nsecond\nv1 {tag}\n"
    assert end_reasons(box) == [None, "stopped", "stopped"]


@pytest.mark.slow
@pytest.mark.parametrize("record", ["stored", "missing"])
def test_a_first_snapshot_is_saved_after_its_image_went(new_daemon, tag, record):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", image=tag)
    run(box, "echo only > file")
    pattern = f"images/{images.engine().images.get(tag).id.partition(':')[2]}*"
    [stored] = wait_for(lambda: list(daemon.store.glob(pattern)))
    wait_for(lambda: len(daemon.containers()) == 1)  # the container that read the image has gone
    daemon.stop()
    daemon.containers()[0].stop()
    remove(tag)
    if record == "missing":
        stored.unlink()
    box = daemon.start().client.sandbox("a")
    cycle(box)
    assert run(box, "cat file /version") == f"only\nv1 {tag}\n"
    assert daemon.client.verify_store().ok


def test_a_sandbox_that_never_ran_takes_the_image_that_has_its_tag_now(new_daemon, tag):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", image=tag, wake=False)
    remove(tag)
    build(tag, "v2")
    assert daemon.client.snapshot(box.snapshot().id).read_file("/version") == f"v2 {tag}\n".encode()
