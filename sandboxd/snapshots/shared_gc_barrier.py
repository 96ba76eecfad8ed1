"""The GC barrier for several daemons: claims go to the database, and jobs show as advisory locks."""

import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..db import Database, claims
from ..db.lease import Kind, Lease
from .gc_barrier import GcBarrier, Job

MAX_EARLIER_LOCKS = 8  # PostgreSQL has room for only so many locks, and a job can take hours


class SharedGcBarrier(GcBarrier):
    """A barrier that all daemons on one database share.

    Starting a job costs no query. Instead, each daemon always holds a lock that stands for its running jobs,
    and replaces it regularly with `rotate_lock`. A collection waits for the locks held when it began.
    """

    def __init__(self, db: Database, lease: Lease) -> None:
        super().__init__()
        self._db, self._lease = db, lease
        self._current: int | None = None
        self._earlier: dict[int, set[threading.Event]] = {}

    def rotate_lock(self) -> None:
        """Take a new lock for future jobs, and release each earlier lock whose jobs have all ended."""
        if len(self._earlier) < MAX_EARLIER_LOCKS:
            key = secrets.randbits(31)
            self._lease.lock(Kind.JOBS, key)
            if self._current is not None:
                self._earlier[self._current] = self._jobs.copy()
            self._current = key
        for key, jobs in list(self._earlier.items()):
            if all(job.is_set() for job in jobs):
                self._lease.unlock(Kind.JOBS, key)
                del self._earlier[key]

    def jobs(self) -> Sequence[Job]:
        return [_JobsLock(self._lease, key) for key in self._lease.held(Kind.JOBS)]

    def claim(self, blobs: Iterable[str] = (), trees: Iterable[str] = ()) -> None:
        blobs, trees = list(blobs), list(trees)
        if blobs or trees:
            self._db.run(claims.add, blobs, trees)

    @contextmanager
    def record(self) -> Iterator[None]:
        self._db.run(claims.clear)
        with self._lease.holding(Kind.RECORDING):
            yield

    def claimed_trees(self) -> set[str]:
        return self._db.run(claims.trees)

    @contextmanager
    def claimed_among(self, blobs: Sequence[str]) -> Iterator[set[str]]:
        with self._lease.holding(Kind.SWEEP):
            yield self._db.run(claims.among, blobs)


class _JobsLock:
    """The jobs that one lock stands for, in any daemon. They have ended once that lock is released."""

    def __init__(self, lease: Lease, key: int) -> None:
        self._lease, self._key = lease, key

    def wait(self, timeout: float) -> bool:
        if self._key in self._lease.held(Kind.JOBS):
            time.sleep(timeout)
            return False
        return True
