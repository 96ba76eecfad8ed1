"""Snapshots of a sandbox that is busy."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.boxes import run
from tests.support.daemon import wait_for

BANK = """
import random, sqlite3, sys
db = sqlite3.connect(sys.argv[1] + ".db")
db.executescript(f"PRAGMA journal_mode={sys.argv[1]}; PRAGMA synchronous=off; PRAGMA cache_size=5")
db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, note)")
with db:
    db.executemany("INSERT INTO accounts VALUES (?, 0, '')", [(n,) for n in range(2000)])
print("open", flush=True)
while True:
    with db:
        for amount in (1, -1) * 10:
            change = "UPDATE accounts SET balance = balance + ?, note = randomblob(300) WHERE id = ?"
            db.execute(change, (amount, random.randrange(2000)))
"""

MAPPER = """
import mmap, sys
file = open("mapped", "r+b")
memory = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer:
    memory[:1] = line[:1]
    print(line[:1].decode(), flush=True)
"""


@pytest.mark.parametrize("count", [5, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_database_under_constant_writes_is_intact(daemon, box, tmp_path, count):
    box.update(cpus=1, snapshot_interval=None)
    writers = [box.spawn(["python3", "-c", BANK, mode]) for mode in ("wal", "delete")]
    wait_for(lambda: all(box.command(writer.id).stdout for writer in writers))
    seen = set()
    for n in range(count):
        snapshot = daemon.client.snapshot(box.snapshot().id)
        (folder := tmp_path / str(n)).mkdir()
        for entry in snapshot.tree("/workspace"):
            (folder / entry.name).write_bytes(snapshot.read_file(entry.path))
        for mode in ("wal", "delete"):
            with closing(sqlite3.connect(folder / f"{mode}.db")) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                total, spread = db.execute("SELECT sum(balance), sum(balance * id) FROM accounts").fetchone()
            assert total == 0
            seen.add((mode, spread))
    assert len(seen) > 1.6 * count  # the writers kept going


@pytest.mark.slow
def test_writes_through_memory_are_seen(daemon, box):
    box.write_file("mapped", "-" * 5000)
    mapper = box.spawn(["python3", "-c", MAPPER], keep_stdin_open=True)
    for letter in "abc":
        box.write_stdin(mapper.id, letter + "\n")
        wait_for(lambda letter=letter: letter in box.command(mapper.id).stdout)
        assert daemon.client.snapshot(box.snapshot().id).read_file("mapped")[:1] == letter.encode()


def test_a_freeze_leaves_every_process_as_it_was(small):
    run(
        small, "sleep 600 & kill -STOP $!; echo $! > held; (while :; do echo x >> log; done) & echo $! > busy"
    )
    small.snapshot()
    assert (
        run(small, "grep -c stopped /proc/$(cat held)/status /proc/$(cat busy)/status | cut -d: -f2")
        == "1\n0\n"
    )
