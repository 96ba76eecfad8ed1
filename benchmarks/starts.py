"""From nothing, from a snapshot and from a stopped container to the first result."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sandboxd import Sandbox
from tests.support.daemon import Daemon

from . import workspace
from .bench import Bench, settled
from .peers import PEERS, Docker
from .report import Times, echo, faster, interleave, table, timed, verdict

ROUNDS, CROWD, FORKS, NAMES = 9, 40, 10, 30
SMALL = "for n in $(seq 50); do head -c 100000 /dev/urandom > file$n; done; cat file* | sha256sum"


def run(bench: Bench) -> bool:
    return all([_new(bench), _woken(bench), _crowd(bench)])


def _new(bench: Bench) -> bool:
    def theirs(kind: type, n: int) -> float:
        other = kind()
        took = timed(lambda: (other.start(bench.image), echo(other.run, n)))
        other.close()
        return took

    def ours(daemon: Daemon, n: int) -> float:
        took = timed(lambda: echo(partial(_output, daemon.client.sandbox("new")), n))
        daemon.client.sandbox("new").delete()
        settled(daemon)
        return took

    ways = {label: partial(theirs, kind) for label, kind in ({"docker": Docker} | PEERS).items()}
    ways |= {"pooled": partial(ours, bench.daemon), "pool empty": partial(ours, bench.unpooled)}
    medians = table("a new name to its first result", interleave(ways, ROUNDS, pause=0.3))
    verdicts = [
        faster("a new name, pooled", medians["pooled"], medians["docker"], "Docker", 8),
        faster("a new name, pool empty", medians["pool empty"], medians["docker"], "Docker", 1 / 1.75),
    ]
    return all(verdicts)


def _woken(bench: Bench) -> bool:
    docker = Docker()
    docker.start(bench.image)
    large = bench.daemon.client.sandbox("large")
    large.write_archive(".", workspace.tar())
    pooled, unpooled = (daemon.client.sandbox("small") for daemon in (bench.daemon, bench.unpooled))
    digests = {box: _output(box, SMALL) for box in (pooled, unpooled)}

    def theirs(n: int) -> float:
        docker.api.stop(docker.id)
        time.sleep(0.3)
        return timed(lambda: (docker.api.start(docker.id), echo(docker.run, n)))

    def ours(box: Sandbox, n: int) -> float:
        box.stop(evict=box in digests)
        time.sleep(0.3)
        took = timed(lambda: echo(partial(_output, box), n))
        assert box.info().session.origin == ("restored" if box in digests else "restarted")
        assert box not in digests or _output(box, "cat file* | sha256sum") == digests[box]
        settled(bench.daemon)
        return took

    ways = {
        "docker start and exec": theirs,
        "evicted, 5 MB in 50 files, pooled": partial(ours, pooled),
        "evicted, 5 MB in 50 files, pool empty": partial(ours, unpooled),
        "stopped, large, container kept": partial(ours, large),
    }
    base, evicted, _, kept = table("a wake to its first result", interleave(ways, ROUNDS, pause=0)).values()
    for box in (pooled, unpooled, large):
        box.delete()
    docker.close()
    verdicts = [
        faster("an evicted sandbox, pooled", evicted, base, "Docker", 3),
        faster("a stopped sandbox", kept, base, "Docker", 1 / 1.75),
    ]
    return all(verdicts)


def _crowd(bench: Bench) -> bool:
    containers = [Docker() for _ in range(CROWD)]
    with ThreadPoolExecutor(CROWD) as pool:
        list(pool.map(lambda each: each.start(bench.image), containers))
        boxes = list(pool.map(bench.unpooled.client.sandbox, [f"crowd-{n}" for n in range(CROWD)]))

        def theirs(n: int) -> float:
            list(pool.map(lambda each: each.api.stop(each.id), containers))
            return timed(lambda: list(pool.map(lambda c: (c.api.start(c.id), echo(c.run, n)), containers)))

        def ours(n: int) -> float:
            list(pool.map(Sandbox.stop, boxes))
            return timed(lambda: list(pool.map(lambda box: echo(partial(_output, box), n), boxes)))

        times = interleave({"docker start and exec": theirs, "stopped sandboxes": ours}, 2, pause=1)
        list(pool.map(Sandbox.delete, boxes))
        list(pool.map(Docker.close, containers))
    base, woken = table(f"{CROWD} woken at once", times).values()
    return faster(f"{CROWD} at once", woken, base, "Docker", 1 / 1.75)


def bursts(bench: Bench) -> bool:
    """Many at once: the first must not wait for the others."""
    daemon, client = bench.daemon, bench.daemon.client
    original = client.sandbox("original", snapshot_interval=None)
    original.write_archive(".", workspace.tar())
    original.exec("find . -type f -size +3M | sort | tail -n 6 | xargs rm").check()
    megabytes = int(_output(original, "du -sm --apparent-size . | cut -f1"))
    original.stop(evict=True)

    def burst(count: int, prepare: Callable[[str], object]) -> list[float]:
        names = [f"burst-{n}" for n in range(count)]
        list(map(prepare, names))
        settled(daemon)
        os.sync()
        barrier = threading.Barrier(count)

        def first_result(name: str) -> float:
            barrier.wait()
            echo(partial(_output, client.sandbox(name)), 1)
            return (time.perf_counter() - began) * 1000

        with ThreadPoolExecutor(count) as pool:
            began = time.perf_counter()
            times = sorted(pool.map(first_result, names))
            list(pool.map(lambda name: client.sandbox(name, create=False).delete(), names))
        return times

    verdicts = []
    for title, count, prepare in (
        (f"{FORKS} forks of {megabytes} MB", FORKS, original.fork),
        (f"{NAMES} new names", NAMES, str),
    ):
        times: Times = {"one alone": [], "the first": [], "the last": []}
        for _ in range(3):
            times["one alone"] += burst(1, prepare)
            first, *_, last = burst(count, prepare)
            times["the first"].append(first)
            times["the last"].append(last)
        alone, first, _ = table(f"{title} at once", times).values()
        verdicts.append(
            verdict(f"the first within 2x of one alone ({first / alone:.2f}x)", first <= 2 * alone)
        )
    original.delete()
    return all(verdicts)


def _output(box: Sandbox, command: str) -> str:
    return box.exec(command).check().stdout
