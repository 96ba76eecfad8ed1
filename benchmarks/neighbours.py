"""What one sandbox's load costs the others, and the daemon."""

import os
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import psutil

from sandboxd import Sandbox

from . import workspace
from .bench import Bench, settled
from .report import echo, table, timed, verdict

ROUNDS, BUSY, EXPORTS = 3, 40, 50
INTERVAL, WATCH_SECONDS = 60, 200
EDIT_OFTEN = "while :; do date >> log; head -c 200000 /dev/urandom > file$((RANDOM % 20)); sleep 1; done"


def loaded(bench: Bench) -> bool:
    box = bench.daemon.client.sandbox("beside", snapshot_interval=None)
    _remove(bench)  # what earlier parts have left in the store

    def command() -> float:
        time.sleep(0.03)
        return timed(partial(echo, lambda text: box.exec(text, shell="s").stdout, 0))

    def snapshot() -> float:
        box.exec("date +%N > file").check()
        time.sleep(0.2)
        return timed(box.snapshot)

    def beside(work, large_ones: int, rounds: int) -> tuple[float, ...]:
        times = {"alone": [], f"beside {large_ones} large first snapshots": []}
        for _ in range(rounds):
            large = [_large(bench, n) for n in range(large_ones)]
            alone, together = times.values()
            alone += [work() for _ in range(30)]
            with ThreadPoolExecutor(large_ones) as pool:
                saving = [pool.submit(each.snapshot) for each in large]
                while not wait(saving, 0)[0]:
                    together.append(work())
                assert all(each.result().stored_bytes > 50e6 for each in saving)
            _remove(bench, *large)
        return tuple(table(f"a {work.__name__}", times).values())

    alone, together = beside(command, 1, ROUNDS)
    met = verdict(f"within 1.5x beside a snapshot (it takes {together / alone:.2f}x)", together < 1.5 * alone)
    met &= verdict("a small snapshot takes under a second beside four", beside(snapshot, 4, 1)[1] < 1000)
    box.delete()
    return met & _unread_exports(bench)


def _large(bench: Bench, n: int) -> Sandbox:
    box = bench.daemon.client.sandbox(f"large-{n}", snapshot_interval=None)
    box.write_archive(".", workspace.tar(1, first=n))
    os.sync()
    time.sleep(2)
    settled(bench.daemon)
    return box


def _remove(bench: Bench, *boxes: Sandbox) -> None:
    for box in boxes:
        box.delete()
    bench.daemon.client.collect_garbage()


def _unread_exports(bench: Bench) -> bool:
    daemon, box = bench.daemon, _large(bench, 0)
    head = f"host: localhost\r\nauthorization: Bearer {daemon.token}\r\n\r\n"
    request = f"GET /v1/snapshots/{box.snapshot().id}/export HTTP/1.1\r\n{head}".encode()
    time.sleep(6)  # until the daemon has given the snapshot's memory back
    process = psutil.Process(daemon.process.pid)
    before = process.memory_info().rss / 1e6
    with ExitStack() as stack:
        for _ in range(EXPORTS):
            stack.enter_context(socket.create_connection(("127.0.0.1", daemon.settings["port"]))).sendall(
                request
            )
        time.sleep(15)
        after = process.memory_info().rss / 1e6
    _remove(bench, box)
    print(f"With {EXPORTS} exports that nobody reads, the daemon grows from {before:.0f} to {after:.0f} MB.")
    return verdict("under 4 MB for each", after - before < 4 * EXPORTS)


def busy(bench: Bench) -> bool:
    def start(n: int) -> Sandbox:
        box = bench.daemon.client.sandbox(f"busy-{n}", snapshot_interval=INTERVAL)
        box.exec(
            "mkdir many; cd many; mkdir $(seq 50); for n in *; do (cd $n; touch $(seq 100)); done"
        ).check()
        box.spawn(EDIT_OFTEN)
        return box

    with ThreadPoolExecutor(4) as pool:
        boxes = list(pool.map(start, range(BUSY)))
        time.sleep(WATCH_SECONDS)
        times = [[each.created_at for each in box.snapshots()] for box in boxes]
        list(pool.map(Sandbox.delete, boxes))
    gaps = [(later - earlier).total_seconds() for each in times for later, earlier in pairwise(each)]
    print(f"{BUSY} busy sandboxes: {statistics.median(gaps):.0f} s between saves, {max(gaps):.0f} s at most.")
    return verdict(f"each is saved within {INTERVAL} s", max(gaps) <= INTERVAL and min(map(len, times)) >= 3)
