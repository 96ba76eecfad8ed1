"""What lets collection run beside captures and restores, and hold up neither.

A collection starts to record, waits for the jobs that began earlier, and only then marks. What those jobs
made is a root by then. Later jobs build on roots, and on blobs that they claim here before relying on them.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol


class Job(Protocol):
    def wait(self, timeout: float, /) -> bool:
        """Whether it has ended."""


class GcBarrier:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recording = False
        self._blobs: set[str] = set()
        self._trees: set[str] = set()
        self._jobs: set[threading.Event] = set()

    @contextmanager
    def job(self) -> Iterator[None]:
        """Around work that builds on a snapshot, from before it looks that snapshot up."""
        self._jobs.add(ended := threading.Event())
        try:
            yield
        finally:
            self._jobs.discard(ended)
            ended.set()

    def jobs(self) -> Sequence[Job]:
        """Those in flight now."""
        return list(self._jobs)

    def claim(self, blobs: Iterable[str] = (), trees: Iterable[str] = ()) -> None:
        with self._lock:
            if self._recording:
                self._blobs.update(blobs)
                self._trees.update(trees)

    @contextmanager
    def record(self) -> Iterator[None]:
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
        """No more are claimed meanwhile, so the rest can be taken out of the index."""
        with self._lock:
            yield self._blobs.intersection(blobs)
