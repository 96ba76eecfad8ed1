"""One sandbox's load does not hurt another, and a snapshot that is late is reported."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support import images
from tests.support.boxes import run
from tests.support.daemon import wait_for

# A daemon with short limits, whose large packs are not written while the file `hold` exists.
PROGRAM = """
import os, time
from sandboxd import config, daemon
from sandboxd.api.middleware import http_limits
from sandboxd.lifecycle.background import autosave
from sandboxd.snapshots.repository import Repository

def write_pack(repository, frames, replacing=(), write=Repository.write_pack):
    while sum(map(len, frames.values())) > 8_350_000 and os.path.exists("hold"):
        print("holding a pack", flush=True)
        time.sleep(0.2)
    return write(repository, frames, replacing)

Repository.write_pack = write_pack
http_limits.STALL_SECONDS = autosave.GRACE_SECONDS = autosave.WARN_SECONDS = 0.5
daemon.serve(config.Config())
"""


@pytest.fixture
def daemon(new_daemon):
    return new_daemon().start((sys.executable, "-c", PROGRAM))


def gauge(daemon, name):
    lines = daemon.http.get(f"{daemon.url}/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"sandboxd_{name} "))


@pytest.mark.slow
def test_small_snapshots_pass_large_ones_and_late_ones_are_reported(daemon):
    large = [daemon.client.sandbox(f"large-{n}", snapshot_interval=None) for n in range(5)]
    small = daemon.client.sandbox("small", image=images.busybox(), snapshot_interval=1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda box: run(box, "head -c 30000000 /dev/urandom > /big"), large))
    wait_for(lambda: gauge(daemon, "late_snapshots") == 0)
    (hold := daemon.log_file.with_name("hold")).touch()
    for box in large:
        box.update(snapshot_interval=1)
    wait_for(lambda: gauge(daemon, "late_snapshots") >= 5 and "holding a pack" in daemon.log)
    assert gauge(daemon, "snapshot_lag_seconds") > 0.5
    wait_for(lambda: "Automatic snapshots are late" in daemon.log)

    run(small, "echo asked > /file")
    head = small.snapshot().id
    run(small, "echo unasked > /file")
    wait_for(lambda: small.info().snapshot != head)
    assert not any(box.info().snapshot for box in large)
    hold.unlink()
    wait_for(lambda: all(box.info().snapshot for box in large) and gauge(daemon, "late_snapshots") == 0)


def test_an_export_that_nobody_reads_is_cut_off(daemon):
    box = daemon.client.sandbox("box")
    run(box, "head -c 50000000 /dev/urandom > /big")
    snapshot = box.snapshot().id
    with socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port)) as connection:
        head = f"host: localhost\r\nauthorization: Bearer {daemon.token}\r\n\r\n"
        connection.sendall(f"GET /v1/snapshots/{snapshot}/export HTTP/1.1\r\n{head}".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: gauge(daemon, "requests_in_flight") == 1)  # this request alone
    assert "A download was cut off" in daemon.log
    assert sum(map(len, daemon.client.snapshot(snapshot).export("/big"))) > 50_000_000
