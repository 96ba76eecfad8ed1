"""What lets collection run beside captures and restores, and hold up neither.

A collection starts to record, waits for the jobs that began earlier, and only then marks. What those jobs
made is a root by then. Later jobs build on roots, and on blobs that they claim here before relying on them.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Recording:
    blobs: set[str] = field(default_factory=set)
    trees: set[str] = field(default_factory=set)


class Guard:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held while blobs are claimed, and by a collection while it takes them out of the index."""
        self._recording: Recording | None = None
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

    def claim(self, blobs: Iterable[str] = (), trees: Iterable[str] = ()) -> None:
        with self.lock:
            if self._recording:
                self._recording.blobs.update(blobs)
                self._recording.trees.update(trees)

    @contextmanager
    def record(self) -> Iterator[Recording]:
        self._recording = Recording()
        try:
            yield self._recording
        finally:
            with self.lock:
                self._recording = None

    def jobs(self) -> set[threading.Event]:
        """Those in flight now. Each is set when it ends."""
        return self._jobs.copy()
