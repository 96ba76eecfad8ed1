"""Snapshots of a sandbox that is busy."""

import sqlite3
from contextlib import closing

import pytest

from tests.support import images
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


@pytest.mark.slow
def test_postgresql_under_load_is_intact(daemon, name):
    tools = "export PATH=$(echo /usr/lib/postgresql/*/bin):$PATH PGHOST=/tmp PGDATABASE=postgres"
    start = "pg_ctl start -w -D data -l log -o '-k /tmp -c fsync=off -c shared_buffers=2MB'"
    box = daemon.client.sandbox(name, image=images.toolbox(), snapshot_interval=None, cpus=1)
    run(box, f"{tools}; initdb --no-sync --wal-segsize=1 -k -D data && {start} && pgbench -iq")
    box.spawn(f"{tools}; pgbench -c 2 -T 600")
    wait_for(lambda: run(box, f"{tools}; psql -Atc 'select count(*) from pgbench_history'") != "0\n")
    sums = ", ".join(
        f"(select sum({kind[0]}balance) from pgbench_{kind})" for kind in ("accounts", "branches")
    )
    query = f"select count(*), sum(delta), {sums} from pgbench_history"
    counts = []
    for snapshot in [box.snapshot() for _ in range(3)]:
        assert snapshot.stats.frozen_seconds > 0
        copy = daemon.client.sandbox(f"{name}-{snapshot.id}", from_snapshot=snapshot.id)
        run(copy, f"{tools}; rm data/postmaster.pid /tmp/.s.PGSQL*; {start} && pg_amcheck --install-missing")
        count, *totals = run(copy, f'{tools}; psql -Atc "{query}"').strip().split("|")
        assert len(set(totals)) == 1
        counts.append(int(count))
        copy.delete()
    assert counts[0] < counts[-1]
