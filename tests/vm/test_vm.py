"""Limits and figures on cgroup v2, and a real power cut."""

import sys

import pytest

from sandboxd import ConflictError
from sandboxd.guest.protocol.layout import command_line
from tests.engines.strangers import strangers
from tests.support import images, launcher
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import Daemon, wait_for
from tests.support.vm import Vm

pytestmark = pytest.mark.timeout(1800)

HOLD = "import sys; held = b'x' * (200 << 20); print('holding', flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def vm():
    with Vm() as vm, strangers(vm.client):
        yield vm


@pytest.fixture(scope="module")
def daemon(vm, tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), image=images.busybox(), reconcile_interval=30)
    daemon.env["DOCKER_HOST"] = vm.url
    with daemon.serving():
        yield daemon


@pytest.fixture(scope="module")
def box(daemon):
    return daemon.client.sandbox("a", memory_mb=400, cpus=0.5, snapshot_interval=None, idle_timeout=None)


def test_doctor_names_the_cgroup_version(daemon):
    done = launcher.run([sys.executable, "-m", "sandboxd", "doctor"], env=daemon.env)
    assert "cgroup v2" in done.stdout and "cannot enforce" not in done.stdout


def test_the_limits_reach_the_cgroup(box):
    limits = run(box, "cd /sys/fs/cgroup; cat memory.max cpu.max")
    assert limits == f"{400 << 20}\n50000 100000\n"


def test_a_limit_below_what_a_job_holds_is_refused_and_kills_nothing(box):
    job = box.spawn([*command_line("")[:-1], HOLD], keep_stdin_open=True)
    wait_for(lambda: box.command(job.id).stdout)
    stats = box.stats()
    assert 200 << 20 < stats.memory_bytes <= stats.peak_memory_bytes <= 400 << 20 and stats.cpu_seconds > 0
    with fails(ConflictError, "memory_in_use"):
        box.update(memory_mb=100)
    box.write_stdin(job.id, "", close=True)
    assert box.wait(job.id).exit_code == 0
    assert box.update(memory_mb=100).memory_mb == 100


def test_a_command_that_runs_out_of_memory_dies_alone(box):
    box.update(memory_mb=100)
    session = box.info().session.id
    result = box.exec([*command_line("")[:-1], HOLD])
    assert (result.exit_code, result.out_of_memory, box.info().session.id) == (137, True, session)


def test_a_power_cut_soon_after_a_restore_truncates_no_file(vm, daemon, box):
    sums = run(box, "for n in 1 2 3; do head -c 300000 /dev/urandom > file$n; done; md5sum file?")
    cycle(box)
    run(box, "echo > other; sync other")  # so that the restored files' names are on disk, but not their data
    daemon.kill()
    vm.cut_power()
    box = daemon.start().client.sandbox("a")
    assert run(box, "md5sum file?") == sums
    cycle(box)
    assert run(box, "md5sum file?") == sums
