"""A live snapshot looks at, sends and freezes for only what has changed. Its `stats` tell."""

import hashlib
import random

import pytest

from sandboxd.guest.protocol.changes import CHUNK
from tests.support.boxes import cycle, python, run
from tests.support.daemon import wait_for

MAKE_TREES = """
import os
for n in range(2000):
    for tree in ("cache", "venv"):
        os.makedirs(f"/{tree}/{n // 20}", exist_ok=True)
    with open(f"/cache/{n // 20}/{n}", "w") as file:
        file.write("old")
    os.link(f"/cache/{n // 20}/{n}", f"/venv/{n // 20}/{n}")
"""
COUNT_FREEZES = """
import signal, sys
log, count = open("/server.log", "a"), []
signal.signal(signal.SIGCONT, lambda *_: count.append(1))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
print("ready", flush=True)
sys.stdin.readline()
print(len(count))
"""


def read(daemon, snapshot, path):
    return daemon.client.snapshot(snapshot.id).read_file(path)


def test_an_edit_visits_only_its_folders_and_reaches_every_name(daemon, small):
    small.update(snapshot_interval=None)
    python(small, MAKE_TREES)
    assert small.snapshot().stats.entries_visited > 4000
    small.pause()  # a scan with nothing running, after which no file counts as too recent to trust
    wait_for(lambda: small.snapshot().stats.entries_visited < 200)
    run(small, "echo new > /venv/7/140; echo new > /venv/9/180; rm /venv/9/180")
    snapshot = small.snapshot()
    assert snapshot.stats.entries_visited < 500 and snapshot.stats.seconds > 0
    assert read(daemon, snapshot, "/cache/7/140") == read(daemon, snapshot, "/cache/9/180") == b"new\n"
    assert daemon.client.snapshot(snapshot.id).info().stats == snapshot.stats
    cycle(small)
    assert run(small, "stat -c %h /cache/7/140 /cache/9/180") == "2\n1\n"


@pytest.mark.slow
def test_a_stat_cache_that_is_only_in_memory_can_be_lost(daemon, small):
    small.update(snapshot_interval=None)
    python(small, "import os\nos.mkdir('/many')\nfor n in range(12_000): os.mknod(f'/many/{n:0250}')")
    wait_for(lambda: small.snapshot().stats.entries_visited < 200)
    for word, then in (
        ("first", "snapshot"),
        ("second", "snapshot"),
        ("third", "pause"),
        ("fourth", "snapshot"),
    ):
        run(small, f"echo {word} >> /file")
        getattr(small, then)()
    head = next(small.snapshots())
    assert head.stats.entries_visited < 200
    run(small, "echo last >> /file")
    daemon.containers(small)[0].kill()
    wait_for(lambda: small.info().snapshot != head.id)
    cycle(small)
    assert run(small, "cat /file; ls /many | wc -l").split() == [
        "first",
        "second",
        "third",
        "fourth",
        "last",
        "12000",
    ]


def test_a_full_scan_finds_the_write_that_raises_no_event(daemon, small):
    small.update(snapshot_interval=None)
    run(small, "mkdir /here /there; echo old > /here/file")
    ways = {
        "labelled": lambda: small.snapshot("label").id,
        "forked": lambda: small.fork(f"{small.name}-fork").info().snapshot,
        "paused": lambda: small.pause().snapshot,
        "stopped": lambda: small.stop().snapshot,
    }
    for word, save in ways.items():
        wait_for(lambda: small.snapshot().stats.bytes_read == 0)
        run(small, f"ln /here/file /there/; echo {word} > /there/file; rm /there/file")
        assert daemon.client.snapshot(save()).read_file("/here/file") == f"{word}\n".encode()


def test_only_the_changed_chunks_of_a_large_file_are_sent(daemon, small):
    small.update(snapshot_interval=None)
    data = bytearray(random.Random(1).randbytes(40 * CHUNK + 5))
    small.write_file("/db", data)
    assert small.snapshot().stats.bytes_sent > len(data)
    for then in (lambda: None, small.stop, lambda: cycle(small)):
        then()
        run(small, f"printf x | dd of=/db bs=1 seek={len(data) // 2} conv=notrunc; echo line >> /db")
        data[len(data) // 2] = ord("x")
        data += b"line\n"
        snapshot = small.snapshot()
        assert snapshot.stats.bytes_sent < 2 * CHUNK and snapshot.stats.bytes_read >= len(data)
        assert hashlib.sha256(read(daemon, snapshot, "/db")).digest() == hashlib.sha256(data).digest()


def test_a_server_that_changes_no_file_is_not_frozen(daemon, box):
    server = box.spawn(["python3", "-c", COUNT_FREEZES], user="root", keep_stdin_open=True)
    wait_for(lambda: box.command(server.id).stdout)
    assert box.snapshot().stats.frozen_seconds > 0
    box.update(snapshot_interval=1)
    for _ in range(3):
        before = box.info().saved_at
        wait_for(lambda before=before: box.info().saved_at > before)
    box.write_stdin(server.id, "\n")
    assert box.wait(server.id).stdout == "ready\n1\n"
