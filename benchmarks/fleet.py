"""Starting from a large template, and upgrading many sandboxes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sandboxd import Sandbox
from tests.support import images
from tests.support.daemon import Daemon, wait_for

from . import workspace
from .bench import Bench, settled
from .report import echo, faster, interleave, table, timed, verdict

ROUNDS, CROWD, CROWD_ROUNDS = 15, 20, 3


def templates(bench: Bench) -> bool:
    digests = {daemon: _make_template(daemon) for daemon in (bench.daemon, bench.unpooled)}
    os.sync()

    def start(daemon: Daemon, count: int, template: str | None, n: int) -> float:
        def first_result(name: str) -> Sandbox:
            box = daemon.client.sandbox(name, template=template)
            echo(lambda command: box.exec(command).check().stdout, n)
            return box

        boxes: list[Sandbox] = []
        with ThreadPoolExecutor(count) as pool:
            names = [f"new-{number}" for number in range(count)]
            each = map if count == 1 else pool.map
            took = timed(lambda: boxes.extend(each(first_result, names)))
            assert n or not template or boxes[-1].exec(workspace.DIGEST).stdout == digests[daemon]
            list(pool.map(Sandbox.delete, boxes))
        settled(daemon, pools=2)
        return took

    verdicts = []
    for title, daemon, count, rounds in (
        ("pooled", bench.daemon, 1, ROUNDS),
        ("pool empty", bench.unpooled, 1, ROUNDS),
        (f"{CROWD} at once", bench.daemon, CROWD, CROWD_ROUNDS),
    ):
        ways = {
            "blank": partial(start, daemon, count, None),
            "template": partial(start, daemon, count, "large"),
        }
        blank, template = table(f"to a first result, {title}", interleave(ways, rounds, pause=0.5)).values()
        verdicts.append(faster(f"a 400 MB template, {title}", template, blank, "a blank sandbox", 1 / 1.5))
    for daemon in digests:
        daemon.client.delete_template("large")
    return all(verdicts)


def upgrades(bench: Bench) -> bool:
    client = bench.daemon.client
    patched = images.build(f"FROM {bench.image}\nCOPY patch /usr/share/patch", {"patch": b"patched\n"})
    work = "mkdir work; for n in $(seq 500); do head -c 10000 /dev/urandom > work/$n; done; "
    boxes = [client.sandbox(f"upgraded-{n}", labels={"upgrade": "yes"}) for n in range(CROWD)]
    digests = [box.exec(work + workspace.DIGEST).check().stdout for box in boxes]
    took = timed(lambda: client.upgrade_sandboxes(patched, labels={"upgrade": None})) / 1000
    found = [box.exec(f"cat /usr/share/patch; {workspace.DIGEST}").stdout for box in boxes]
    client.delete_sandboxes(labels={"upgrade": None})
    claim = f"{CROWD} running sandboxes are upgraded in one call and keep their work ({took:.1f} s)"
    return verdict(claim, found == [f"patched\n{digest}" for digest in digests])


def _make_template(daemon: Daemon) -> str:
    """Returns the digest of its files."""
    source = daemon.client.sandbox("source", snapshot_interval=None)
    source.write_archive(".", workspace.tar())
    digest = source.exec(workspace.DIGEST).check().stdout
    source.update(snapshot_interval=60)
    daemon.client.put_template("large", sandbox="source")
    began = time.perf_counter()
    wait_for(lambda: daemon.client.template("large").cached, 600)
    print(f"A template of {workspace.describe()} was cached in {time.perf_counter() - began:.1f} s.")
    source.delete()
    settled(daemon, pools=2)
    return digest
