"""Lets garbage collection run at the same time as captures and restores, without blocking them.

A job is any work that builds on a snapshot. A collection first starts to record claims, then waits for the
jobs that began earlier, and only then marks what is in use. By that time, whatever those jobs made is among
its roots. A later job builds only on those roots, and on blobs that it claims before it relies on them. The
collection does not delete a claimed blob.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol


class Job(Protocol):
    def wait(self, timeout: float, /) -> bool:
        """Wait up to `timeout` seconds, and return whether the job has ended."""


class GcBarrier:
    """The barrier for a single daemon, which holds jobs and claims in memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recording = False
        self._blobs: set[str] = set()
        self._trees: set[str] = set()
        self._jobs: set[threading.Event] = set()

    @contextmanager
    def job(self) -> Iterator[None]:
        """Mark work that builds on a snapshot. Enter this before looking that snapshot up."""
        self._jobs.add(ended := threading.Event())
        try:
            yield
        finally:
            self._jobs.discard(ended)
            ended.set()

    def jobs(self) -> Sequence[Job]:
        """Return the jobs that are running now."""
        return list(self._jobs)

    def claim(self, blobs: Iterable[str] = (), trees: Iterable[str] = ()) -> None:
        """Protect blobs and trees from the running collection, if there is one."""
        with self._lock:
            if self._recording:
                self._blobs.update(blobs)
                self._trees.update(trees)

    @contextmanager
    def record(self) -> Iterator[None]:
        """Record claims during this block, which spans one collection."""
        self._recording = True
        try:
            yield
        finally:
            with self._lock:
                self._recording, self._blobs, self._trees = False, set(), set()

    def claimed_trees(self) -> set[str]:
        return self._trees.copy()

    @contextmanager
    def claimed_among(self, blobs: Sequence[str]) -> Iterator[set[str]]:
        """Yield the claimed ones among `blobs`, and block new claims while the rest leave the index."""
        with self._lock:
            yield self._blobs.intersection(blobs)
