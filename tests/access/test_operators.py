"""Two daemons with caps and a short audit trail, on one PostgreSQL."""

import secrets
from contextlib import ExitStack

import pytest

from sandboxd import Client, ConflictError, PermissionDeniedError, UnauthorizedError
from tests.support import images
from tests.support.boxes import fails
from tests.support.daemon import Daemon, wait_for

CAPS = {"max_cpus": 1, "max_memory_mb": 4096, "max_disk_mb": 500, "allowed_images": "127.0.0.1:1/team/*"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory, cluster, postgres):
    settings = {
        "shared": True,
        "database_url": postgres.new_url(),
        "store_url": tmp_path_factory.mktemp("store"),
        "token": secrets.token_hex(16),
        "secret_key": secrets.token_hex(16),
        "image": images.busybox(),
        "audit_max_entries": 3,
        "reconcile_interval": 3600,
    }
    with ExitStack() as stack:
        pair = [Daemon(tmp_path_factory.mktemp("daemon"), cluster, **settings, **more) for more in (CAPS, {})]
        for daemon in pair:
            stack.callback(daemon.close)
            daemon.start()
        yield pair
        assert "Traceback" not in pair[0].log + pair[1].log


def resources(box):
    info = box.info()
    return info.cpus, info.memory_mb, info.disk_mb


def test_caps_refuse_what_is_asked_and_lower_the_rest(pair):
    capped, free = (daemon.client for daemon in pair)
    box = capped.sandbox("plain", wake=False)
    assert resources(box) == (1, 2048, 500)
    template = free.sandbox("large", wake=False, cpus=2, memory_mb=8192, disk_mb=None).snapshot().id
    large = capped.sandbox("large", create=False)
    for asked in ({"cpus": 1.5}, {"memory_mb": 4097}, {"disk_mb": 501}, {"disk_mb": None}):
        for attempt in (
            lambda **asked: capped.sandbox("more", wake=False, **asked),
            lambda **asked: capped.sandbox("more", wake=False, from_snapshot=template, **asked),
            lambda **asked: large.fork("more", **asked),
            box.update,
        ):
            with fails(PermissionDeniedError, "over_cap", f"SANDBOXD_MAX_{min(asked).upper()}"):
                attempt(**asked)
    assert box.update(memory_mb=4096).memory_mb == 4096
    assert large.update(labels={"a": "b"}).memory_mb == 8192
    assert resources(large.fork("fork")) == (1, 4096, 500)
    assert resources(capped.sandbox("more", wake=False, from_snapshot=template)) == (1, 2048, 500)


def test_an_image_that_is_not_allowed_cannot_come_by_a_snapshot(pair):
    capped, free = (daemon.client for daemon in pair)
    by_id = images.engine().images.get(images.busybox()).id  # the same files, under a name that is not listed
    template = free.sandbox("other", wake=False, image=by_id).snapshot().id
    for attempt in (
        lambda: capped.sandbox("new", image=by_id),
        lambda: capped.sandbox("new", from_snapshot=template),
        lambda: capped.sandbox("other", create=False).fork("new"),
    ):
        with fails(PermissionDeniedError, "image_not_allowed", "127.0.0.1:1/team/*"):
            attempt()
    assert capped.sandbox("new", wake=False, image=images.busybox()).created


def test_a_revocation_reaches_the_other_daemon(pair):
    here, there = pair
    made = here.client.create_token("ci", sandboxes=["ci-*-x"])
    with fails(ConflictError, "name_taken"):
        there.client.create_token("ci")
    here.client.sandbox("ci-x", wake=False).snapshot()
    with Client(there.url, made.token) as client:
        box = client.sandbox("ci-1-x")
        taken = box.snapshot()
        assert [info.name for info in client.sandboxes()] == [box.name] and list(client.snapshots()) == [
            taken
        ]
        next(events := box.stream("sleep 600"))
        here.client.revoke_token("ci")
        for attempt in (lambda: list(events), box.info):
            with fails(UnauthorizedError, "unauthorized"):
                attempt()


def test_a_flood_pushes_out_only_its_own_kind_of_entry(pair):
    here, there = pair
    with Client(there.url, here.client.create_token("noisy", sandboxes=["noisy"]).token) as client:
        client.sandbox("noisy", wake=False)
        for number in range(8):
            with fails(PermissionDeniedError, "sandbox_not_allowed"):
                client.sandbox(f"n{number}")
    expected = ["n7", "n6", "n5", "noisy"]
    wait_for(lambda: [entry.sandbox for entry in here.client.audit(token="noisy")] == expected)
    assert next(here.client.audit(action="create_token")).details["name"] == "noisy"
