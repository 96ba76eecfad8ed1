"""Many sandboxes on one daemon, a command beside a snapshot, and ten times the large workspace."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from sandboxd import Sandbox
from sandboxd.config import Config
from sandboxd.lifecycle.background.gc import FIRST_AFTER
from tests.support.daemon import Daemon

from . import workspace
from .bench import Bench, settled
from .memory import measure
from .pages import open_pages
from .report import echo, table, timed, verdict

RUNNING, STOPPED = 200, 10_000
REST_SECONDS = 60


def crowded(bench: Bench) -> bool:
    daemon = bench.new_daemon("crowded")
    client, process = daemon.client, psutil.Process(daemon.process.pid)
    collects_at = time.monotonic() + FIRST_AFTER

    def start(n: int) -> Sandbox:
        box = client.sandbox(f"running-{n}", idle_timeout=None)
        echo(lambda command: box.exec(command).stdout, n)
        return box

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: client.sandbox(f"stopped-{n}", wake=False), range(STOPPED)))
        boxes = list(pool.map(start, range(RUNNING)))
        list(pool.map(Sandbox.snapshot, boxes))
    settled(daemon)
    # Until each has had its first look for changes, and the daemon's first collection has begun.
    time.sleep(max(REST_SECONDS, collects_at - time.monotonic()))
    client.collect_garbage()  # which waits for that one
    collecting = cpu_seconds(process, client.collect_garbage)
    resting = cpu_seconds(process, partial(time.sleep, REST_SECONDS))
    cpu = 100 * (resting / REST_SECONDS + collecting / Config.model_fields["gc_interval"].default)
    megabytes = process.memory_info().rss / 1e6

    idle, with_cache = map(statistics.median, zip(*map(_memory, daemon.containers()[::10]), strict=True))

    def page(query: str) -> None:
        assert len(daemon.http.get(f"sandboxes?{query}").json()["items"]) == 100

    pages = {
        query or "all": [timed(partial(page, query)) for _ in range(50)]
        for query in ("", "state=running", "prefix=stopped-1")
    }
    slowest = max(table("a page of 100 in a list", pages).values())
    print(
        f"{RUNNING} running, {STOPPED:,} stopped: the daemon has {megabytes:.0f} MB and {cpu:.1f}% of a core."
    )
    print(f"That includes the hourly collection, which takes {collecting:.1f} s of CPU.")
    print(f"An idle container has {idle:.1f} MB, and {with_cache:.1f} MB with its cache of files.")
    console = {"all sandboxes": ("", "tbody tr", 50), "a search": ("sandboxes?search=D-999", "tbody tr", 11)}
    opened = open_pages(daemon, console)
    daemon.close()
    verdicts = [
        opened,
        verdict("an idle container under 25 MB", idle < 25),
        verdict("the daemon under 500 MB and 2% of a core", megabytes < 500 and cpu < 2),
        verdict("a page in under 50 ms", slowest < 50),
    ]
    return all(verdicts)


def cpu_seconds(process: psutil.Process, work: Callable[[], object]) -> float:
    before = sum(process.cpu_times()[:2])
    work()
    return sum(process.cpu_times()[:2]) - before


def _memory(container) -> tuple[float, float]:
    """MB as `docker stats` counts them, and with the cache that it leaves out."""
    memory = container.stats(stream=False, one_shot=True)["memory_stats"]
    cache = memory["stats"].get("total_inactive_file", memory["stats"]["inactive_file"])
    return (memory["usage"] - cache) / 1e6, memory["usage"] / 1e6


def loaded(bench: Bench) -> bool:
    client = bench.daemon.client
    box, large = (client.sandbox(name, snapshot_interval=None) for name in ("beside", "large"))
    large.write_archive(".", workspace.tar())
    settled(bench.daemon)

    def command(n: int) -> float:
        time.sleep(0.03)
        return timed(partial(echo, lambda text: box.exec(text, shell="s").stdout, n))

    times = {"alone": [command(n) for n in range(100)], "beside a first large snapshot": []}
    with ThreadPoolExecutor(1) as pool:
        snapshot = pool.submit(large.snapshot)
        while not snapshot.done():
            times["beside a first large snapshot"].append(command(0))
        assert snapshot.result().stored_bytes > 50e6
    alone, beside = table("a warm command", times).values()
    for each in (box, large):
        each.delete()
    client.collect_garbage()
    return verdict(f"within 2x beside a snapshot (it takes {beside / alone:.2f}x)", beside < 2 * alone)


def tenfold(bench: Bench) -> bool:
    one, ten = (_cycle(bench.daemon, copies) for copies in (1, 10))
    print(f"{'seconds, and peak MB':30}{'large':>8}{'x10':>8}{'growth':>8}{'daemon':>8}{'guest':>8}")
    for step, (seconds, ours, guest) in ten.items():
        once = one[step][0]
        print(f"  {step:28}{once:8.1f}{seconds:8.1f}{seconds / once:7.1f}x{ours:8.0f}{guest:8.0f}")
    verdicts = [
        verdict("time grows at most twelvefold", all(ten[step][0] <= 12 * one[step][0] for step in ten)),
        verdict(
            "no process has a tenth of those 4 GB", all(max(figures[1:]) < 400 for figures in ten.values())
        ),
    ]
    return all(verdicts)


def _cycle(daemon: Daemon, copies: int) -> dict[str, tuple[float, float, float]]:
    box, figures = daemon.client.sandbox("tenfold", snapshot_interval=None), {}
    box.write_archive(".", workspace.tar(copies))
    digest = box.exec(workspace.DIGEST).check().stdout

    def step(label: str, work) -> None:
        settled(daemon)
        seconds, peak = measure(psutil.Process(daemon.process.pid), work)
        guest = int(box.exec("grep VmHWM /proc/1/status").stdout.split()[1]) / 1000
        figures[label] = seconds, peak, guest

    step("first snapshot", box.snapshot)
    box.exec(workspace.EDIT).check()
    step("snapshot after an edit", box.snapshot)
    box.exec(workspace.EDIT.replace("1i # edited", "1d")).check()
    box.stop(evict=True)
    step("restore", lambda: box.exec("true").check())
    assert box.exec(workspace.DIGEST).stdout == digest
    box.delete()
    daemon.client.collect_garbage()
    return figures
