"""From a paused sandbox to its first result, and what many paused sandboxes cost the daemon."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from sandboxd import Sandbox

from . import workspace
from .bench import Bench, settled
from .peers import Docker
from .report import echo, faster, interleave, table, timed, verdict
from .scale import cpu_seconds

ROUNDS, PAUSED = 30, 500
SETTLE_SECONDS, REST_SECONDS = 150, 600  # a quiet sandbox is checked once in 600 s
HOLD = "python3 -c 'import time; data = b\"x\" * (1 << 30); time.sleep(1e6)'"


def resume(bench: Bench) -> bool:
    docker = Docker()
    docker.start(bench.image)
    empty, large = (bench.daemon.client.sandbox(name) for name in ("empty", "large"))
    large.write_archive(".", workspace.tar())
    large.exec(f"{HOLD} & for n in $(seq 20); do sleep 1e6 & done").check()

    def ours(box: Sandbox, n: int) -> float:
        session = box.pause().session
        time.sleep(0.3)
        took = timed(partial(echo, lambda command: box.exec(command).stdout, n))
        assert box.info().session == session
        return took

    ways = {
        "docker exec, running": lambda n: timed(partial(echo, docker.run, n)),
        "paused, empty": partial(ours, empty),
        "paused, 400 MB, 1 GB in 21 processes": partial(ours, large),
    }
    theirs, *paused = table("a first result", interleave(ways, ROUNDS, pause=0.1)).values()
    for box in (empty, large):
        box.delete()
    docker.close()
    return faster("a paused sandbox", max(paused), theirs, "docker exec", 4)


def crowd(bench: Bench) -> bool:
    daemon = bench.new_daemon("paused", max_paused_mb=PAUSED * 40)
    client, process = daemon.client, psutil.Process(daemon.process.pid)

    def start(n: int) -> None:
        box = client.sandbox(f"paused-{n}")
        box.exec("sleep 1e6 &").check()
        box.pause()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(PAUSED)))
    settled(daemon)
    time.sleep(SETTLE_SECONDS)
    cpu = 100 * cpu_seconds(process, partial(time.sleep, REST_SECONDS)) / REST_SECONDS
    assert len(list(client.sandboxes(paused=True))) == PAUSED
    metrics = daemon.http.get(f"{daemon.url}/metrics").text.splitlines()
    [held] = [float(line.split()[1]) for line in metrics if line.startswith("sandboxd_paused_bytes")]
    print(
        f"{PAUSED} paused: the daemon has {process.memory_info().rss / 1e6:.0f} MB and {cpu:.2f}% of a core."
    )
    print(f"Each sandbox holds {held / PAUSED / 1e6:.0f} MB.")
    daemon.close()
    return verdict(f"the daemon under 1% of a core with {PAUSED} paused sandboxes", cpu < 1)
