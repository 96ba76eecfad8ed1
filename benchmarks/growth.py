"""How costs grow with size: ten times the files, a large file under writes, long lists and histories."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import psutil

from sandboxd import Client, Sandbox, SnapshotStats
from tests.support.daemon import Daemon, wait_for

from . import workspace
from .bench import Bench, settled
from .memory import measure
from .report import timed, verdict

ROUNDS, EDITS = 3, 9
LINK = "mkdir cache; cp -al copy* cache/"  # as uv and pnpm link a package's files from their cache
WRITERS = {
    "a log, 20 lines a second": "log = open('big', 'ab', 0)\nwrite = lambda: log.write(b'a line' * 10)",
    "a database, 2 pages a second": "fd = os.open('big', os.O_RDWR)\n"
    "write = lambda: random.random() < 0.1 and "
    "os.pwrite(fd, os.urandom(4096), random.randrange(1 << 18) << 12)",
}
WRITE = "import os, random, time\n{}\nwhile True:\n    write()\n    time.sleep(0.05)"
WATCH_SECONDS = 60


def tenfold(bench: Bench) -> bool:
    one, ten = (_cycles(bench.daemon, copies) for copies in (1, 10))
    print(f"{'median seconds, and peak MB':40}{'large':>8}{'x10':>8}{'growth':>8}{'daemon':>8}{'guest':>8}")
    for step, (seconds, ours, guest) in ten.items():
        once = one[step][0]
        print(f"  {step:38}{once:8.3f}{seconds:8.3f}{seconds / once:7.1f}x{ours:8.0f}{guest:8.0f}")
    verdicts = [
        verdict(f"{step} grows at most {most}x", ten[step][0] <= most * one[step][0])
        for step in ten
        for most in [2 if "edit" in step else 11]
    ]
    peak = max(max(figures[1:]) for figures in ten.values())
    return verdict("no process has a tenth of those 4 GB", peak < 400) and all(verdicts)


def _cycles(daemon: Daemon, copies: int) -> dict[str, tuple[float, ...]]:
    runs: dict[str, list[tuple[float, float, float]]] = {}

    def step(label: str, work: Callable[[], object]) -> None:
        settled(daemon)
        seconds, peak = measure(psutil.Process(daemon.process.pid), work)
        guest = int(box.exec("grep VmHWM /proc/1/status").stdout.split()[1]) / 1000
        runs.setdefault(label, []).append((seconds, peak, guest))

    def edits(label: str) -> None:
        for _ in range(EDITS):
            box.exec(workspace.EDIT).check()
            time.sleep(0.5)
            step(label, box.snapshot)
            assert Client.of(box).snapshot(box.info().snapshot).read_file(workspace.EDITED) == box.read_file(
                workspace.EDITED
            )

    for n in range(ROUNDS):  # each time into an empty store
        box = daemon.client.sandbox("tenfold", snapshot_interval=None)
        box.write_archive(".", workspace.tar(copies))
        _settle_files()
        step("a first snapshot", box.snapshot)
        if n == 0:
            edits("a snapshot after an edit")
            digest = box.exec(workspace.DIGEST).check().stdout
            for _ in range(ROUNDS):
                box.stop(evict=True)
                _settle_files()
                step("a restore", lambda box=box: box.exec("true").check())
            assert box.exec(workspace.DIGEST).stdout == digest
            box.exec(LINK).check()
            _settle_files()
            box.snapshot()
            edits("the same edit, among hard links")
        box.delete()
        daemon.client.collect_garbage()
    return {label: tuple(map(statistics.median, zip(*rows, strict=True))) for label, rows in runs.items()}


def _settle_files() -> None:
    os.sync()  # or whoever syncs first pays for all that was written
    time.sleep(2)  # or the next snapshot reads the newest files once more


def large_file(bench: Bench) -> bool:
    box = bench.daemon.client.sandbox("large-file", snapshot_interval=None)
    box.exec("head -c 1G /dev/urandom > big").check()
    _settle_files()
    box.snapshot()
    read = statistics.median(box.exec("dd if=big of=/dev/null bs=256K").check().duration for _ in range(5))
    print(f"One cached read of a 1 GB file takes {read:.2f} s.")
    verdicts = [_idle_server(box)]
    for label, writer in WRITERS.items():
        command = box.spawn(["python3", "-c", WRITE.format(writer)])
        runs = [time.sleep(1) or box.snapshot().stats for _ in range(5)]
        median = SnapshotStats(
            **{key: statistics.median(getattr(s, key) for s in runs) for key, _ in runs[0]}
        )
        share = _frozen_share(box)
        print(
            f"With {label}, a snapshot takes {median.seconds:.2f} s, sends {median.bytes_sent / 1e6:.1f} MB "
            f"and freezes for {median.frozen_seconds:.2f} s. "
            f"With `snapshot_interval` 1, {share:.1%} is frozen."
        )
        verdicts += [
            verdict("it sends under a hundredth of the file", median.bytes_sent < 1e7),
            verdict(
                f"frozen for two reads at most ({median.frozen_seconds / read:.2f})",
                median.frozen_seconds <= 2 * read,
            ),
            verdict("frozen for 2% of the time at most", share <= 0.02),
        ]
        box.signal(command.id)
    box.delete()
    bench.daemon.client.collect_garbage()
    return all(verdicts)


def _idle_server(box: Sandbox) -> bool:
    """An automatic snapshot that finds nothing is not stored, so a requested one shows what it costs."""
    box.exec("mkdir many; cd many; mkdir $(seq 100); for n in *; do (cd $n; touch $(seq 100)); done").check()
    box.exec("python3 -m http.server >/tmp/log 2>&1 &").check()
    _settle_files()
    walked = box.snapshot().stats.entries_visited
    stats = [box.snapshot().stats for _ in range(3)][-1]
    print(f"With a server and no change, a snapshot visits {stats.entries_visited} entries, not {walked:,}.")
    return verdict("no walk and no freeze", stats.entries_visited < walked / 10 and not stats.frozen_seconds)


def _frozen_share(box: Sandbox) -> float:
    """The share of the time that is frozen, from the first automatic snapshot to the last."""
    since = box.info().snapshot

    def taken() -> list:
        newest_first = list(box.snapshots())
        return newest_first[: [each.id for each in newest_first].index(since)]

    box.update(snapshot_interval=1)
    time.sleep(WATCH_SECONDS)
    snapshots = wait_for(lambda: taken()[1:] and taken(), 600)
    box.update(snapshot_interval=None)
    seconds = (snapshots[0].created_at - snapshots[-1].created_at).total_seconds()
    return sum(each.stats.frozen_seconds for each in snapshots[1:]) / seconds


def lists(bench: Bench) -> bool:
    small, large = (_read_lists(bench.daemon.client, scale) for scale in (1, 10))
    print(f"{'median ms':40}{'small':>8}{'x10':>8}{'growth':>8}")
    for label, ms in large.items():
        print(f"  {label:38}{small[label]:8.0f}{ms:8.0f}{ms / small[label]:7.1f}x")
    return verdict("each grows at most 12x", all(large[label] <= 12 * small[label] for label in large))


def _read_lists(client: Client, scale: int) -> dict[str, float]:
    entries, versions = 10_000 * scale, 200 * scale
    box = client.sandbox("lists", snapshot_interval=None)
    box.exec(f"mkdir many; cd many; seq {entries} | xargs touch").check()
    snapshot = client.snapshot(box.snapshot().id)
    for n in range(versions):
        box.write_file("file", str(n))
        box.snapshot()

    def check(read: Callable, count: int) -> None:
        assert sum(1 for _ in read()) >= count

    ways = {
        "a snapshot's folder of 10,000": partial(check, partial(snapshot.tree, "many"), entries),
        "its diff": partial(check, partial(snapshot.diff, path="many"), entries),
        "the live folder": partial(check, partial(box.list_files, "many"), entries),
        "a file's history of 200 versions": partial(check, partial(box.history, "file"), versions),
    }
    medians = {label: statistics.median(timed(way) for _ in range(ROUNDS)) for label, way in ways.items()}
    box.delete()
    return medians
