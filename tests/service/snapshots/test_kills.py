"""Kills the daemon before each step of an operation in turn, and checks that nothing acknowledged is lost."""

import itertools
import os
import random
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sandboxd import Client, ConnectionFailedError
from tests.support.boxes import cycle
from tests.support.daemon import wait_for

MORTAL = Path(__file__).parents[2] / "support" / "mortal.py"
SLOW = [("folder-sqlite", name) for name in ("restore", "rollback", "delete", "collect")]
SLOW += [("s3-postgres", name) for name in ("snapshot", "collect")]


class World:
    """Each operation's method prepares it, and returns its action and a check, finished or not."""

    def __init__(self, client):
        self.client, self.random = client, random.Random(7450)
        self.box = client.sandbox("box", snapshot_interval=None)
        self.acknowledged = {}

    def write(self, path="f"):
        data = self.random.randbytes(self.random.randrange(1, 600_000))
        self.box.write_file(path, data)
        return data

    def save(self):
        data = self.write()
        self.acknowledged[snapshot := self.box.snapshot("kept").id] = data
        return snapshot, data

    def holds(self, *allowed):
        """In the sandbox, and in what it next saves."""
        found = self.box.read_file("f")
        assert found in allowed
        self.acknowledged[self.box.snapshot("kept").id] = found

    def snapshot(self):
        data = self.write()
        return lambda: self.acknowledged.update(
            {self.box.snapshot("kept").id: data}
        ), lambda done: self.holds(data)

    def stop(self):
        data = self.write()
        return lambda: cycle(self.box), lambda done: self.holds(data)

    def restore(self):
        data = self.write()
        cycle(self.box)
        return lambda: self.box.exec("true"), lambda done: self.holds(data)

    def rollback(self):
        target, old = self.save()
        new = self.write()
        self.acknowledged[self.box.stop().snapshot] = new
        return lambda: self.box.rollback(target), lambda done: self.holds(*[old] if done else [old, new])

    def delete(self):
        _, data = self.save()
        self.box.snapshot()

        def check(done):
            self.box = self.client.sandbox("box", snapshot_interval=None)
            assert self.box.created or not done
            assert (
                self.box.exec("test -e f").exit_code == 1
                if self.box.created
                else self.box.read_file("f") == data
            )

        return self.box.delete, check

    def collect(self):
        self.box.update(retention={"all": 0, "hourly": 0, "daily": 0})
        self.write("garbage")  # alone in a pack
        self.box.snapshot()
        self.box.write_file("garbage", self.random.randbytes(600_000))  # in a pack with live data
        data = self.write()
        self.box.snapshot()
        self.box.delete_file("garbage")
        self.acknowledged[self.box.snapshot("kept").id] = data
        return self.client.collect_garbage, lambda done: self.client.collect_garbage()


@pytest.mark.parametrize(
    ("backend", "operation"),
    [
        ("folder-sqlite", "stop"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW),
    ],
)
def test_killed_at_each_step(new_daemon, operation):
    daemon = new_daemon(cache_mb=0, reconcile_interval=60).start((sys.executable, MORTAL))
    folder = daemon.log_file.parent
    try:
        world = World(Client(daemon.url, daemon.token, retries=0))
        world.save()
        for steps in itertools.count():
            act, check = getattr(world, operation)()
            (folder / "armed").write_text(str(steps))
            (folder / "armed").rename(folder / "fuse")
            done = False
            with suppress(ConnectionFailedError):
                act()
                done = True
                with suppress(FileNotFoundError):  # the daemon died just after its answer
                    (folder / "fuse").unlink()
                    break
            print("killed before", (folder / "died").read_text())
            wait_for(daemon.is_ready)
            check(done)
            assert world.client.verify_store().ok
        check(True)
        assert steps >= 5
        world.client.collect_garbage()
        assert world.client.verify_store().ok
        for snapshot, data in world.acknowledged.items():
            assert world.client.snapshot(snapshot).read_file("f") == data
        wait_for(lambda: len(daemon.containers()) <= 1)
    finally:
        daemon.kill()
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
