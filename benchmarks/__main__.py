"""`python -m benchmarks [NAME...] [--chart FILE]`. Exits 1 if a target is missed."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import images

from . import (
    agent,
    chart,
    cluster,
    command_line,
    e2b,
    fleet,
    growth,
    latency,
    memory,
    neighbours,
    network,
    pages,
    pause,
    report,
    scale,
    starts,
    storage,
)
from .bench import Bench

BENCHMARKS = {
    "latency": latency.run,
    "e2b": e2b.run,
    "cli": command_line.run,
    "memory": lambda bench: memory.run(bench.daemon),
    "network": lambda bench: network.run(bench.daemon),
    "agent": lambda bench: agent.run(bench.daemon),
    "starts": starts.run,
    "bursts": starts.bursts,
    "resume": pause.resume,
    "templates": fleet.templates,
    "upgrades": fleet.upgrades,
    "storage": storage.run,
    "loaded": neighbours.loaded,
    "busy": neighbours.busy,
    "pages": pages.run,
    "tenfold": growth.tenfold,
    "large-file": growth.large_file,
    "lists": growth.lists,
    "crowded": scale.crowded,
    "paused": pause.crowd,
    "cluster": cluster.run,
}


def main() -> None:
    parser = argparse.ArgumentParser("make bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write the ratios there, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    engine = images.engine().info()
    print(f"Docker {engine['ServerVersion']}, {engine['Driver']}, {engine['NCPU']} cores")
    met = True
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        bench = Bench(Path(folder), stack)
        for name in arguments.names or BENCHMARKS:
            print(flush=True)
            met &= BENCHMARKS[name](bench)
    if arguments.chart:
        arguments.chart.write_text(chart.svg(report.ratios))
    sys.exit(not met)


main()
