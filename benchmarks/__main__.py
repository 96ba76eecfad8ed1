"""`python -m benchmarks [NAME...]`. Exits 1 if a target is missed."""

import sys
import tempfile
from pathlib import Path

from tests.support import images
from tests.support.daemon import Daemon, wait_for
from tests.support.sites import Sites

from . import agent, latency, memory, network, storage

BENCHMARKS = {
    "latency": latency.run,
    "memory": memory.run,
    "storage": storage.run,
    "agent": agent.run,
    "network": network.run,
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    engine = images.engine().info()
    print(f"Docker {engine['ServerVersion']}, {engine['Driver']}, {engine['NCPU']} cores")
    met = True
    with tempfile.TemporaryDirectory() as folder, Sites(Path(folder)) as sites:
        daemon = Daemon(Path(folder), reconcile_interval=10, **sites.settings)
        try:
            daemon.start()
            wait_for(lambda: "Stored the files of image" in daemon.log and not daemon.containers(), 600)
            for name in sys.argv[1:] or BENCHMARKS:
                print()
                met &= BENCHMARKS[name](daemon)
        finally:
            daemon.close()
    sys.exit(not met)


main()
