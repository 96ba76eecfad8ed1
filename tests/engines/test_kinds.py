"""What is particular to each kind of engine."""

import asyncio
import json
import sys

import pytest

from sandboxd import ConflictError, ServerError
from sandboxd.guest.protocol.layout import ENGINE_MOUNTS
from sandboxd.runtimes import Limits
from sandboxd.runtimes.docker.runtime import DockerRuntime
from tests.support import images, launcher
from tests.support.boxes import cycle, fails, run, wait_until_stopped
from tests.support.daemon import wait_for
from tests.support.engines import CURRENT, OTHER, UNENFORCED, needs_limit

NAMES = {
    "overlay2": ("Docker 26", "overlay2 storage driver"),
    "no-cpu": ("Docker 26", "overlay2 storage driver"),
    "containerd": ("Docker 26", "containerd image store"),
    "podman": ("Podman 5", "overlay storage driver"),
    "rootless": ("Docker 26", "(rootless)", "which it cannot use"),
}


def test_doctor_the_log_and_the_caller_say_what_the_engine_is_and_lacks(daemon, small):
    done = launcher.run([sys.executable, "-m", "sandboxd", "doctor", "--json"], env=daemon.env)
    checks = {check["check"]: check for check in json.loads(done.stdout)["checks"]}
    for text in (checks["engine"]["detail"], daemon.log):
        assert all(part in text for part in (*NAMES[CURRENT], "cgroup v"))
    assert small.info().unenforced_limits == UNENFORCED
    assert checks["limits"]["status"] == ("warning" if UNENFORCED else "ok")
    for text in (checks["limits"]["detail"], daemon.log):
        assert (f"cannot enforce {', '.join(UNENFORCED)}" in text) == bool(UNENFORCED)


def test_limits_can_be_set_and_changed(daemon, name):
    box = daemon.client.sandbox(name, image=images.busybox(), cpus=0.5, memory_mb=300)
    assert box.update(cpus=1, memory_mb=100).memory_mb == 100
    assert run(box, "echo runs") == "runs\n"


@needs_limit("memory_mb")
def test_the_engines_refusal_of_a_memory_limit_is_a_conflict(daemon, small):
    async def lower(container):
        runtime = DockerRuntime("unused", 64, None)
        await runtime.identify()
        await runtime.set_limits(container, Limits(cpus=1, memory_mb=64))

    if images.engine().info()["CgroupVersion"] != "1":
        pytest.skip("cgroup v2 kills processes instead of refusing")
    run(small, "head -c 100000000 /dev/zero > /dev/shm/held")
    with fails(ConflictError, "memory_in_use"):
        asyncio.run(lower(daemon.containers(small)[0].name))


def test_figures_and_idleness_are_the_sandboxs_own(daemon, name, small):
    small.spawn("X=$(yes | head -c 100000000); while :; do :; done")
    wait_for(lambda: (stats := small.stats()).cpu > 0.1 and stats.memory_bytes > 100_000_000)
    quiet = daemon.client.sandbox(name, image=images.busybox())
    quiet.spawn("sleep 600 &")
    assert (stats := quiet.stats()).memory_bytes < 80_000_000 and stats.cpu < 0.05
    quiet.update(idle_timeout=1)
    wait_until_stopped(quiet)


@pytest.mark.skipif(CURRENT != "podman", reason="only Podman mounts these")
def test_podmans_own_files_are_not_saved(daemon, small):
    run(small, "test -e /run/.containerenv && touch /run/mine")
    saved = {entry.path for entry in daemon.client.snapshot(small.snapshot().id).tree("/run")}
    assert saved == {"/run/mine"}


def test_a_snapshot_with_podmans_paths_from_docker_wakes(new_daemon):
    daemon = new_daemon()
    with daemon.on_engine(OTHER):
        box = daemon.client.sandbox("a")
        run(box, "mkdir -p /run/secrets; echo mine | tee /run/secrets/key /run/.containerenv /file")
        cycle(box)
    assert daemon.start().client.sandbox("a").read_file("/file") == b"mine\n"
    head = daemon.client.snapshot(daemon.client.sandbox("a").snapshot().id)
    assert {entry.path for entry in head.tree("/run")} >= ENGINE_MOUNTS


@pytest.mark.skipif(CURRENT != "rootless", reason="other engines have every id")
@pytest.mark.parametrize("make", ["touch /file", "ln -s target /file"])
def test_an_owner_beyond_the_engines_ids_is_named(new_daemon, make):
    daemon = new_daemon()
    with daemon.on_engine(OTHER):
        run(box := daemon.client.sandbox("a"), f"{make}; chown -h 100000 /file")
        cycle(box)
    with fails(ServerError, "restore_failed", "/etc/subuid") as caught:
        daemon.start().client.sandbox("a")
    assert "/file" in caught.value.detail and "100000" in caught.value.detail
