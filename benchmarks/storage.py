"""Snapshots and restores of the large workspace.

restic and tar run in a container too, so that all read and write through the engine's filesystem. zstd runs
on the host.
"""

import os
import subprocess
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
TAR = "tar with zstd"


class Restic(Docker):
    def __init__(self, bench: Bench) -> None:
        (folder := bench.folder / f"restic-{id(self)}").mkdir()
        self.start(bench.image, binds=[f"{folder}:/repository"])
        self._archive = folder / "workspace.tar.zst"
        self.api.put_archive(self.id, "/workspace", workspace.tar())
        self.restic("init")

    def restic(self, words: str) -> None:
        env = {"RESTIC_PASSWORD": "x", "RESTIC_CACHE_DIR": "/repository/cache"}
        self.run(f"restic -q -r /repository/data {words}", environment=env, user="root")

    def pack(self) -> None:
        self._pipe(f"docker exec -u root {self.id} tar -cC /workspace . | zstd -qfo {self._archive}")

    def unpack(self) -> None:
        self._pipe(f"zstd -dc {self._archive} | docker exec -iu root {self.id} tar -xC /restored/workspace")

    def _pipe(self, command: str) -> None:
        subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True)

    def close(self) -> None:
        self.run("rm -rf /repository/*", user="root")
        super().close()


def run(bench: Bench) -> bool:
    print(f"The large workspace: {workspace.describe()}")
    bench.daemon.client.collect_garbage()
    first: Times = {TAR: [], "restic backup": [], "sandboxd": []}
    for n in range(ROUNDS):  # each time into an empty store
        with _filled(bench) as (restic, box):
            first[TAR].append(timed(restic.pack))
            os.sync()
            first["restic backup"].append(timed(partial(restic.restic, "backup /workspace")))
            first["sandboxd"].append(timed(box.snapshot))
            assert next(box.snapshots()).stored_bytes > 50e6
            if n == ROUNDS - 1:
                packed, theirs, ours = table("a first snapshot", first).values()
                met = faster("a first snapshot", ours, theirs, "restic", 1.5)
                met &= faster("a first snapshot", ours, packed, TAR, 1 / 2)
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

    times = interleave({"docker commit": commit}, 3, pause=1) | interleave(
        {"restic backup": backup, "sandboxd": snapshot}, 6, pause=1
    )
    committed, backed_up, ours = table("a snapshot after a one-line edit", times).values()
    verdicts = [
        faster("a snapshot after an edit", ours, committed, "docker commit", 80),
        faster("a snapshot after an edit", ours, backed_up, "restic", 3),
    ]
    return all(verdicts)


def _restore(bench: Bench, restic: Restic, box: Sandbox) -> bool:
    boxes = {"folder": (bench.daemon, box), "MinIO": (bench.on_s3, _large(bench.on_s3))}
    digests = {place: each.exec(workspace.DIGEST).stdout for place, (_, each) in boxes.items()}
    expected = restic.run(workspace.DIGEST)
    restic.pack()

    def theirs(_: int) -> float:
        restic.run("rm -rf /restored; mkdir -p /restored/workspace", user="root")
        os.sync()
        took = timed(restic.unpack)
        assert restic.run(f"cd /restored/workspace; {workspace.DIGEST}", user="root") == expected
        return took

    def ours(place: str, _: int) -> float:
        daemon, box = boxes[place]
        box.stop(evict=True)
        settled(daemon)
        os.sync()
        took = timed(lambda: box.exec("true").check())
        assert box.exec(workspace.DIGEST).stdout == digests[place]
        return took

    ways = {TAR: theirs} | {f"sandboxd, from {place}": partial(ours, place) for place in boxes}
    unpacked, *restored = table("a restore after evict", interleave(ways, ROUNDS, pause=1)).values()
    boxes["MinIO"][1].delete()
    verdicts = [
        faster(f"a restore from {place}", ms, unpacked, TAR, 1 / 1.5)
        for place, ms in zip(boxes, restored, strict=True)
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
