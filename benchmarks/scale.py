"""Many sandboxes on one daemon."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from sandboxd import Sandbox
from sandboxd.config import Config
from sandboxd.lifecycle.background.gc import FIRST_AFTER

from .bench import Bench, settled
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
