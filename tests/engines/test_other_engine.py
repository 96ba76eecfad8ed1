"""A daemon that is started against another engine waits for the sandbox's own."""

import re

import pytest

from sandboxd import ConflictError
from tests.support.boxes import end_reasons, fails, run
from tests.support.daemon import wait_for
from tests.support.engines import OTHER


@pytest.fixture
def moved(new_daemon):
    """A daemon on the other engine, which left `running` with unsaved files and `kept` stopped."""
    daemon = new_daemon().start()
    for name in ("running", "kept"):
        box = daemon.client.sandbox(name, snapshot_interval=None)
        run(box, "echo saved > file")
        box.stop()
    run(daemon.client.sandbox("running"), "echo unsaved > file")
    daemon.stop()
    with daemon.on_engine(OTHER):
        yield daemon


def come_back(daemon):
    daemon.stop()
    return daemon.start().client


def test_a_running_sandbox_waits_for_its_engine(moved):
    with fails(ConflictError, "other_engine", "another engine"):
        moved.client.sandbox("running")
    wait_for(
        lambda: "another engine" in (moved.client.sandbox("running", create=False).info().save_error or "")
    )
    client = come_back(moved)
    box, kept = client.sandbox("running"), client.sandbox("kept")
    assert run(box, "cat file") == "unsaved\n" and end_reasons(box) == [None, "stopped"]
    assert box.info().save_error is None and kept.info().session.origin == "restarted"


def test_a_stopped_sandbox_wakes_on_any_engine(moved):
    assert run(moved.client.sandbox("kept"), "cat file") == "saved\n"


def test_a_deleted_sandboxs_container_goes_when_its_engine_is_back(moved):
    for name in ("running", "kept"):
        moved.client.sandbox(name, create=False).delete()
    assert list(come_back(moved).sandboxes()) == []
    wait_for(lambda: not moved.containers() and not moved.sql("SELECT id FROM sandboxes"))


def test_an_engine_can_be_given_up(moved):
    with fails(ConflictError, "other_engine") as caught:
        moved.client.sandbox("running")
    setting, value = re.search(r"(SANDBOXD_\w+)=(\w+)", caught.value.detail).groups()
    moved.stop()
    box = moved.start(env={"DOCKER_HOST": OTHER, setting: value}).client.sandbox("running")
    assert run(box, "cat file") == "saved\n" and end_reasons(box) == [None, "lost", "stopped"]


def test_an_engine_that_is_swapped_under_a_running_daemon(new_daemon, engine):
    def swap(target):
        engine.down()
        engine.target = target
        engine.up()

    daemon, own = new_daemon(), engine.target
    with daemon.on_engine(OTHER):  # which removes what is left there
        daemon.stop()
        daemon.start(env=engine.env)
        swap((own[0], other := OTHER.removeprefix("unix://")))
        run(box := daemon.client.sandbox("a", snapshot_interval=None), "echo unsaved > file")
        swap(own)
        wait_for(lambda: "another engine" in (box.info().save_error or ""))
        swap((own[0], other))
        assert run(box, "cat file") == "unsaved\n" and end_reasons(box) == [None]
