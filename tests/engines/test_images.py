"""Real pulls, from the registry on the engine's loopback."""

import json
import uuid

import pytest

from sandboxd import ConflictError
from tests.support import images
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for
from tests.support.engines import REGISTRY


@pytest.fixture
def pushed():
    """An image that only the registry has."""
    name, engine = f"{REGISTRY}/test:{uuid.uuid4().hex[:8]}", images.engine()
    images.build(f"FROM {images.busybox()}\nRUN seq 2000 | xargs mkdir && echo {name} > /name", tag=name)
    assert not [event for event in engine.images.push(name, stream=True, decode=True) if "error" in event]
    engine.images.remove(name)
    yield name
    engine.images.remove(name, force=True)


def test_an_image_is_pulled_even_if_the_credential_helper_is_missing(new_daemon, pushed, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "missing"}))
    box = new_daemon().start(env={"DOCKER_CONFIG": str(tmp_path)}).client.sandbox("a", image=pushed)
    cycle(box)
    assert run(box, "cat /name") == f"{pushed}\n"


def test_an_image_that_was_pulled_again_is_read_again_and_only_once(new_daemon, pushed):
    """Its new copy has other inodes. With the old listing, each new sandbox would read every file."""
    daemon = new_daemon().start()
    reading = None
    for names in ("a", "bc"):
        for name in names:
            box = daemon.client.sandbox(name, image=pushed)
            reading = f"Reading image {images.engine().images.get(pushed).id[:19]}"
            cycle(box)
        if names == "a":
            wait_for(lambda: not daemon.containers())
            images.engine().images.remove(pushed)
    assert daemon.log.count(reading) == 2
    run(daemon.restart().client.sandbox("a"), "true")
    assert daemon.log.count(reading) == 2


def test_one_image_id_on_two_architectures_is_refused(new_daemon):
    daemon = new_daemon().start()
    cycle(box := daemon.client.sandbox("a"))
    daemon.sql("UPDATE sandboxes SET image = json_set(image, '$.architecture', 'mips')")
    with fails(ConflictError, "wrong_architecture", "is for mips"):
        box.exec("true")
