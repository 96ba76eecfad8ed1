"""A warm command through E2B's own SDK."""

import os
import sys
from functools import partial

from tests.support import sdks

from .bench import Bench, settled
from .peers import Docker
from .report import echo, faster, interleave, table, timed

ROUNDS = 100


def run(bench: Bench) -> bool:
    daemon, docker = bench.daemon, Docker()
    os.environ.update(sdks.e2b_variables(daemon.url, daemon.token))
    sys.path.insert(0, str(sdks.install("e2b")))
    from e2b import Sandbox

    daemon.client.sandbox("e2b", snapshot_interval=None)
    box = Sandbox.connect("e2b")
    docker.start(bench.image)
    try:
        runs = {
            "docker exec": docker.run,
            "commands.run": lambda command: box.commands.run(command).stdout,
            "commands.run, with no login shell": lambda text: (
                box.commands.run(text, shell=["bash", "-c"]).stdout
            ),
        }
        settled(daemon)
        ways = {label: lambda n, way=way: timed(partial(echo, way, n)) for label, way in runs.items()}
        medians = table("a warm command through E2B's SDK", interleave(ways, ROUNDS, pause=0.04))
    finally:
        docker.close()
        box.kill()
    return faster("E2B's commands.run", medians["commands.run"], medians["docker exec"], "docker exec", 3)
