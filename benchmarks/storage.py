"""Snapshots and restores of the large workspace.

restic runs in a container too, so that both read and write through the engine's filesystem.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from sandboxd import Client, Sandbox
from tests.support.daemon import Daemon

from . import workspace
from .bench import Bench, settled
from .peers import Docker
from .report import Times, faster, interleave, table, timed, verdict

ROUNDS, FORKS = 3, 100


class Restic(Docker):
    def __init__(self, bench: Bench) -> None:
        (folder := bench.folder / f"restic-{id(self)}").mkdir()
        self.start(bench.image, "host", binds=[f"{folder}:/repository"])  # the host's loopback, for MinIO
        self._env = bench.minio.env | {"RESTIC_PASSWORD": "x", "RESTIC_CACHE_DIR": "/repository/cache"}
        self.places = {
            "folder": "/repository/data",
            "MinIO": f"s3:{self._env['AWS_ENDPOINT_URL']}/r{id(self)}",
        }
        self.api.put_archive(self.id, "/workspace", workspace.tar())
        for place in self.places:
            self.restic("init", place)

    def restic(self, words: str, place: str = "folder") -> None:
        self.run(f"restic -q -r {self.places[place]} {words}", environment=self._env, user="root")

    def close(self) -> None:
        self.run("rm -rf /repository/*", user="root")
        super().close()


def run(bench: Bench) -> bool:
    print(f"The large workspace: {workspace.describe()}")
    bench.daemon.client.collect_garbage()
    first: Times = {"restic backup": [], "sandboxd": []}
    for n in range(ROUNDS):  # each time into an empty store
        with _filled(bench) as (restic, box):
            first["restic backup"].append(timed(partial(restic.restic, "backup /workspace")))
            first["sandboxd"].append(timed(box.snapshot))
            assert next(box.snapshots()).stored_bytes > 50e6
            if n == ROUNDS - 1:
                theirs, ours = table("a first snapshot", first).values()
                met = faster("a first snapshot", ours, theirs, "restic", 1)
                verdicts = [met, _edit(restic, box), _restore(bench, restic, box), _sizes(bench.daemon, box)]
    return all(verdicts)


@contextmanager
def _filled(bench: Bench) -> Iterator[tuple[Restic, Sandbox]]:
    restic, box = Restic(bench), _large(bench.daemon)
    try:
        yield restic, box
    finally:
        restic.close()
        box.delete()
        bench.daemon.client.collect_garbage()


def _large(daemon: Daemon) -> Sandbox:
    box = daemon.client.sandbox("storage", snapshot_interval=None)
    box.write_archive(".", workspace.tar())
    os.sync()  # or whoever syncs first pays for all that was written
    time.sleep(2)  # or the next snapshot reads the newest files once more
    settled(daemon)
    return box


def _edit(restic: Restic, box: Sandbox) -> bool:
    def commit(_: int) -> float:
        restic.run(workspace.EDIT, user="root")
        made = []
        took = timed(lambda: made.append(restic.api.commit(restic.id)))
        restic.api.remove_image(made[0]["Id"])
        return took

    def backup(_: int) -> float:
        restic.run(workspace.EDIT, user="root")
        return timed(partial(restic.restic, "backup /workspace"))

    def snapshot(_: int) -> float:
        box.exec(workspace.EDIT).check()
        took = timed(box.snapshot)
        head = Client.of(box).snapshot(next(box.snapshots()).id)
        assert head.read_file(workspace.EDITED) == box.read_file(workspace.EDITED)
        return took

    times = interleave({"docker commit": commit}, 2, pause=1) | interleave(
        {"restic backup": backup, "sandboxd": snapshot}, 6, pause=1
    )
    committed, backed_up, ours = table("a snapshot after a one-line edit", times).values()
    verdicts = [
        faster("a snapshot after an edit", ours, committed, "docker commit", 10),
        faster("a snapshot after an edit", ours, backed_up, "restic", 3),
    ]
    return all(verdicts)


def _restore(bench: Bench, restic: Restic, box: Sandbox) -> bool:
    boxes = {"folder": (bench.daemon, box), "MinIO": (bench.on_s3, _large(bench.on_s3))}
    for place in boxes:
        restic.restic("backup /workspace", place)
    digests = {place: each.exec(workspace.DIGEST).stdout for place, (_, each) in boxes.items()}
    expected = restic.run(workspace.DIGEST)

    def theirs(place: str, _: int) -> float:
        restic.run("rm -rf /restored", user="root")
        took = timed(partial(restic.restic, "restore latest --target /restored", place))
        assert restic.run(f"cd /restored/workspace; {workspace.DIGEST}", user="root") == expected
        return took

    def ours(place: str, _: int) -> float:
        daemon, box = boxes[place]
        box.stop(evict=True)
        settled(daemon)
        took = timed(lambda: box.exec("true").check())
        assert box.exec(workspace.DIGEST).stdout == digests[place]
        return took

    ways = {
        f"{who}, from {place}": partial(way, place)
        for place in boxes
        for who, way in (("restic", theirs), ("sandboxd", ours))
    }
    medians = table("a restore after evict", interleave(ways, ROUNDS, pause=1))
    boxes["MinIO"][1].delete()
    verdicts = [
        faster(
            f"a restore from {place}",
            medians[f"sandboxd, from {place}"],
            medians[f"restic, from {place}"],
            "restic",
            0.8,
        )
        for place in boxes
    ]
    return all(verdicts)


def _sizes(daemon: Daemon, box: Sandbox) -> bool:
    box.snapshot()
    box.exec(workspace.EDIT).check()
    before, _, after = daemon.stored_bytes(), box.snapshot(), daemon.stored_bytes()
    box.stop()
    stopped = daemon.stored_bytes()
    forks: list[Sandbox] = []
    took = timed(lambda: forks.extend(box.fork(f"fork-{n}") for n in range(FORKS)))
    edit, forked = after - before, daemon.stored_bytes() - stopped
    print(
        f"An edit adds {edit / 1000:.0f} KB. {FORKS} forks add {forked / 1000:.0f} KB in {took / 1000:.0f} s."
    )
    for fork in forks:
        fork.delete()
    return verdict("an edit under 64 KB", edit < 64_000) & verdict("the forks under 1 MB", forked < 1_000_000)
