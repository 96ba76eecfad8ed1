import io
import tarfile

import pytest

from sandboxd import DiskFullError
from tests.support import images, packages
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for
from tests.support.engines import UNENFORCED

MB = 1 << 20


def test_a_writer_is_stopped_and_the_sandbox_can_be_entered_to_clean_up(small):
    small.update(disk_mb=20)
    result = small.exec(
        "mkdir /many; while :; do head -c 300000 /dev/urandom > /many/$((n += 1)); done", timeout=120
    )
    assert result.exit_code == 137 and not result.timed_out
    assert "grew past its `disk_mb`" in result.notices[0] and "Until you delete files" in result.notices[1]
    cycle(small)
    assert small.exec("head -c 5000000 /dev/zero > /more").exit_code != 0
    with fails(DiskFullError, "disk_full", "disk_mb"):
        small.write_file("/upload", b"x")
    assert small.exec("sleep .5; rm -r /many").check().notices == []
    assert small.exec("head -c 5000000 /dev/urandom > /more").check().notices == []


def test_uploads_stop_at_the_limit_and_leave_nothing(small):
    small.update(disk_mb=8)
    small.write_file("/data/file", "old")
    with fails(DiskFullError, "disk_full"):
        small.write_file("/data/file", io.BytesIO(bytes(30 * MB)))
    with fails(DiskFullError, "disk_full"):
        small.write_archive("/data", packages.tar({"file": "x" * 30 * MB}, "w"))
    wait_for(lambda: run(small, "ls -A /data; cat /data/*") == "file\nold")
    small.update(disk_mb=None)
    assert small.write_file("/data/file", bytes(30 * MB)).size == 30 * MB


def test_an_archive_that_expands_past_the_limit_ends_only_itself(small):
    archive, member = io.BytesIO(), tarfile.TarInfo("file")
    member.size = 1000 * MB
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=6) as tar, open("/dev/zero", "rb") as zeros:
        tar.addfile(member, zeros)
    small.update(disk_mb=8)
    small.write_file("/data/file", "old")
    command = small.spawn("until [ -e /go ]; do sleep .1; done")
    with fails(DiskFullError, "disk_full"):
        small.write_archive("/data", archive.getvalue())
    wait_for(lambda: run(small, "ls -A /data; cat /data/file") == "file\nold")
    assert small.exec("touch /go").check().notices == []
    assert small.wait(command.id).exit_code == 0


def test_lowering_the_limit_kills_nothing_that_does_not_write(small):
    run(small, "head -c 9000000 /dev/urandom > /big; truncate -s 10G /sparse; ln /big /twin")
    command = small.spawn("until [ -e /go ]; do sleep .1; done")
    small.update(disk_mb=12)
    assert small.exec("true").notices == []
    small.update(disk_mb=4)
    assert "holds 8 MB, and its `disk_mb` is 4" in small.exec("sleep .3; touch /go").notices[0]
    assert small.wait(command.id).exit_code == 0


@pytest.mark.parametrize("then", ["a service", "a command"])
def test_room_that_is_made_from_a_terminal_counts(small, then):
    run(small, "head -c 9000000 /dev/urandom > /big")
    small.update(disk_mb=4, services={"web": {"command": "sleep 9999"}} if then == "a service" else {})
    with small.attach(small.open_terminal(command="rm /big").id) as terminal:
        list(terminal)
    if then == "a service":
        wait_for(lambda: small.services()[0].state == "running")
        assert "`disk_mb`" in "".join(event.data for event in small.service_logs("web"))
    else:
        run(small, "head -c 1000000 /dev/urandom > /more")


def test_live_figures(small):
    small.spawn(
        "head -c 8000000 /dev/urandom > /named; cp /named /open; exec 3< /open; rm /open; "
        "X=$(yes | head -c 20000000); touch /ready; while :; do :; done"
    )
    wait_for(lambda: small.exec("ls /ready").exit_code == 0)
    stats = wait_for(lambda: (stats := small.stats()).cpu > 0.05 and stats)
    assert 15 * MB < stats.disk_bytes < 17 * MB and stats.processes == 1 and stats.cpu_seconds > 0
    assert 20_000_000 < stats.memory_bytes < 100 * MB
    assert "memory_mb" in UNENFORCED or stats.memory_bytes <= stats.peak_memory_bytes
    small.stop()
    assert (
        small.stats().model_dump(exclude_none=True) == {"running": False} and small.info().state == "stopped"
    )


@pytest.mark.parametrize(("flags", "size"), [("", 1 << 30), ("", 150 * MB), ("--keep-size", 1 << 30)])
def test_space_that_is_only_reserved_is_given_back(box, flags, size):
    box.update(disk_mb=100)
    run(box, f"echo data > file; touch -d 2001-01-01 file; fallocate {flags} -l {size} file; sleep 1e6 &")
    # `stats` measures the disk, in case the space that other tests free has hidden the growth.
    wait_for(lambda: box.stats() and int(run(box, "stat -c %b file")) * 512 < 10 * MB)
    assert run(box, "head -n 1 file; stat -c %s file") == f"data\n{5 if flags else size}\n"
    assert box.exec("head -c 5000000 /dev/urandom > more").check().notices == []


def test_a_neighbours_large_file_does_not_freeze_it(daemon, name, small):
    small.update(disk_mb=20, snapshot_interval=None)
    program = "trap 'echo thawed' CONT; echo ready; until [ -e /go ]; do sleep .01; done"
    command = small.spawn(program)
    wait_for(lambda: small.command(command.id).stdout)
    neighbour = daemon.client.sandbox(name, image=images.busybox(), snapshot_interval=None)
    run(neighbour, "for n in 1 2 3; do head -c 60000000 /dev/zero > /big; sleep .3; rm /big; done")
    run(small, "touch /go")
    assert small.wait(command.id).stdout == "ready\n"


def test_the_journal_is_bounded_and_does_not_count(small):
    small.update(disk_mb=20)
    ids = [f"loud-{n}" for n in range(24)]
    for each in ids:
        small.spawn("echo ran >> /runs; head -c 1000000 /dev/zero", id=each)
        assert small.wait(each).notices == []
    assert small.stats().disk_bytes < MB
    assert int(run(small, "du -sm /.sandboxd/commands").split()[0]) < 22
    cycle(small)
    oldest = small.spawn("echo ran >> /runs; head -c 1000000 /dev/zero", id=ids[0])
    assert (oldest.state, oldest.exit_code, oldest.truncated) == ("finished", 0, True)
    assert len(small.command(ids[-1]).stdout) == 1_000_000 and run(small, "wc -l < /runs") == f"{len(ids)}\n"
