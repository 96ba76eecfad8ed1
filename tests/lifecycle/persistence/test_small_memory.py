"""A sandbox whose files take more memory to list than its `memory_mb` leaves."""

import signal
import threading
from contextlib import suppress

import pytest

from sandboxd import Client, CommandInterruptedError, ConflictError, SandboxdError
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, python, run
from tests.support.daemon import wait_for
from tests.support.engines import needs_limit

pytestmark = [pytest.mark.slow, needs_limit("memory_mb")]


def crowded(daemon, name, count, length):
    box = daemon.client.sandbox(name, image=images.opinionated(), memory_mb=64, snapshot_interval=None)
    python(box, f"import os\nfor n in range({count}): os.mknod(f'/data/{{n:0{length}}}')")
    return box


def limit_mb(daemon, box):
    return daemon.containers(box)[0].attrs["HostConfig"]["Memory"] >> 20


@pytest.mark.parametrize(("count", "length"), [(80_000, 100), (60_000, 200)])
def test_it_is_saved_at_a_stop(daemon, name, count, length):
    box = crowded(daemon, name, count, length)
    box.stop()
    assert limit_mb(daemon, box) == 64
    job = box.spawn("sleep 600")
    with fails(ConflictError, "out_of_memory", "memory_mb"):
        box.snapshot()
    assert box.command(job.id).state == "running"
    cycle(box)
    assert run(box, "find /data -name '0*' | wc -l") == f"{count}\n"
    assert end_reasons(box) == [None, "stopped", "stopped"]


def test_it_is_stopped_when_idle_though_it_cannot_be_saved_while_it_runs(daemon, name):
    box = crowded(daemon, name, 60_000, 200)
    box.update(idle_timeout=0.5, pause_for=3600)  # a pause would leave it unsaved
    wait_for(lambda: box.info().state == "stopped", timeout=400)
    assert end_reasons(box) == ["idle"] and box.info().snapshot


def test_memory_that_was_lent_for_a_stop_is_taken_back_after_a_kill(new_daemon, engine):
    daemon = new_daemon().start(env=engine.env)
    box, updates = crowded(daemon, "a", 80_000, 100), threading.Semaphore()

    def kill_at_the_second_update(data):
        if b"/update" in data[:200] and not updates.acquire(blocking=False):
            daemon.kill()
            return True
        return False

    engine.inspect = kill_at_the_second_update
    with suppress(SandboxdError):
        Client(daemon.url, daemon.token, retries=0).sandbox("a", create=False).stop()
    assert daemon.process.wait(60) == -signal.SIGKILL
    assert daemon.containers()[0].attrs["HostConfig"]["Memory"] > 8 << 30
    box = daemon.start().client.sandbox("a")
    wait_for(lambda: limit_mb(daemon, box) == 64)
    assert run(box, "find /data -name '0*' | wc -l") == "80000\n"


def test_filling_shared_memory_loses_no_file(daemon, name):
    box = daemon.client.sandbox(name, image=images.busybox(), memory_mb=64, snapshot_interval=None)
    run(box, "echo unsaved > /note")
    with suppress(CommandInterruptedError):  # the kernel may kill the guest too
        assert box.exec("cat /dev/zero > /dev/shm/all").exit_code != 0
    cycle(box)
    assert run(box, "cat /note; ls /dev/shm") == "unsaved\n"
