"""What daemons share through PostgreSQL, step by step, without the daemons."""

import asyncio
import threading
from contextlib import suppress

import pytest
from sqlalchemy import text

from sandboxd.db import Database
from sandboxd.db.lease import Kind, LeaseLostError
from sandboxd.lifecycle.daemons import SeveralDaemons
from sandboxd.snapshots.shared_gc_barrier import MAX_EARLIER_LOCKS, SharedGcBarrier
from tests.support.daemon import wait_for


@pytest.fixture
def join(postgres):
    url = postgres.new_url()

    def join(seconds=60):
        (db := Database(url, seconds)).claim()
        return db

    return join


def test_a_silent_daemon_loses_its_locks_and_commits_nothing(join):
    other, silent = join(), join(0.5)
    other.run(lambda db: db.execute(text("CREATE TABLE notes (note int)")))
    assert silent.lease.try_lock(Kind.NAME) and not other.lease.try_lock(Kind.NAME)
    wait_for(lambda: other.lease.held(Kind.DAEMON) == {other.lease.key} and other.lease.try_lock(Kind.NAME))
    with pytest.raises(LeaseLostError):
        silent.run(lambda db: db.execute(text("INSERT INTO notes VALUES (1)")))
    assert other.run(lambda db: db.scalar(text("SELECT count(*) FROM notes"))) == 0


def test_a_lease_outlasts_a_long_job(join):
    db = join(1)
    barrier = SharedGcBarrier(db, db.lease)
    with barrier.job(), suppress(TimeoutError):
        for _ in range(MAX_EARLIER_LOCKS + 1):
            barrier.rotate_lock()
        asyncio.run(asyncio.wait_for(SeveralDaemons(db.lease, barrier).run(lambda name: None), 1.3))
    assert db.lease.is_held()


def test_a_daemon_that_stops_listening_stops_renewing_its_lease(join, monkeypatch):
    async def broken():
        raise LeaseLostError
        yield

    async def run(db):
        monkeypatch.setattr(db.lease, "announcements", broken)
        with pytest.raises(LeaseLostError):
            await SeveralDaemons(db.lease, SharedGcBarrier(db, db.lease)).run(print)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run(join()))


def test_a_caller_that_is_cancelled_as_it_gets_a_lock_gives_it_up(join, monkeypatch):
    lease, cancelled = join().lease, threading.Event()
    try_lock = lease.try_lock

    async def take():
        async with SeveralDaemons(lease, None).lock(Kind.NAME, "box"):
            pytest.fail("it was cancelled")

    async def cancel_midway():
        loop, task = asyncio.get_running_loop(), asyncio.create_task(take())

        def slowly(*key):
            taken = try_lock(*key)
            loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
            return cancelled.wait() and taken

        monkeypatch.setattr(lease, "try_lock", slowly)
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(cancel_midway())
    assert not lease.held(Kind.NAME)


def test_a_collection_waits_for_the_jobs_of_others_and_sees_what_they_claim(join):
    one, other = join(), join()
    one.migrate()
    collector, worker = SharedGcBarrier(one, one.lease), SharedGcBarrier(other, other.lease)
    worker.rotate_lock()
    worker.claim(blobs=["early"])
    with collector.record():
        with worker.job():
            [job] = collector.jobs()
            worker.rotate_lock()
            assert not job.wait(0)
        with worker.job():  # one that began later holds nothing up
            worker.rotate_lock()
            assert job.wait(0)
            worker.claim(blobs=["both"])
            worker.claim(trees=["both"])
        assert collector.claimed_trees() == {"both"}
        with collector.claimed_among(["early", "both"]) as claimed:
            assert claimed == {"both"}
