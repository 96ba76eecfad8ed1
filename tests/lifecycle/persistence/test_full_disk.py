"""On a filesystem that is really full."""

import os
import random
import subprocess
from contextlib import suppress

import pytest

from sandboxd import DiskFullError
from tests.support import images
from tests.support.boxes import cycle, fails, run, wait_until_stopped
from tests.support.daemon import Daemon, wait_for


@pytest.fixture
def disk(tmp_path):
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("mounting a small filesystem needs root")
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


@pytest.mark.slow
def test_a_full_disk(disk, tmp_path):
    daemon = Daemon(tmp_path, image=images.busybox(), min_free_mb=50)
    daemon.data_dir.symlink_to(disk)
    try:
        client = daemon.start().client
        hog, kept, busy = map(client.sandbox, ("hog", "kept", "busy"))
        hog.write_file("big", random.Random(1).randbytes(70_000_000))
        cycle(hog)
        kept.stop()
        wait_for((disk / "ballast").exists)

        daemon.kill()
        fill(disk / "filler")
        assert os.statvfs(disk).f_bavail == 0
        daemon.start()
        wait_for(lambda: not daemon.containers(kept))
        with fails(DiskFullError, "disk_full", "SANDBOXD_MIN_FREE_MB"):
            client.sandbox("new")
        run(busy, "echo unsaved > f")
        busy.update(idle_timeout=1)
        wait_for(lambda: "is full" in (busy.info().save_error or ""))
        assert daemon.containers(busy)[0].status == "running"

        assert client.store_usage().sandboxes[0].name == "hog"
        hog.delete()
        assert client.collect_garbage().freed_bytes > 69_000_000
        wait_until_stopped(busy)
        cycle(busy)
        assert (
            run(busy, "cat f") == "unsaved\n" and client.sandbox("new").created and client.verify_store().ok
        )
    finally:
        daemon.close()


@pytest.mark.slow
def test_a_snapshot_that_cannot_fit_leaves_room_for_small_ones(disk, tmp_path):
    with Daemon(tmp_path, image=images.busybox(), store_url=str(disk)).serving() as daemon:
        hog, neighbour = (
            daemon.client.sandbox(name, snapshot_interval=None) for name in ("hog", "neighbour")
        )
        for _ in range(4):  # with new content each time, so that no retry builds on the last
            run(hog, "head -c 200000000 /dev/urandom > /big")
            with fails(DiskFullError, "disk_full"):
                hog.snapshot()
            run(neighbour, "head -c 500000 /dev/urandom > /small")
            assert neighbour.snapshot().stored_bytes > 500_000
