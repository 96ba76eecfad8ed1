"""A daemon whose clock, store folder and single steps a test can tamper with.

The test and the daemon talk through files in the daemon's working directory. `tampered.py` is the other end.
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from .daemon import Daemon, wait_for


class TamperedDaemon(Daemon):
    def start(self, **options):
        return super().start((sys.executable, Path(__file__).with_name("tampered.py")), **options)

    @contextmanager
    def clock_moved(self, seconds):
        """Only the daemon's wall clock moves. The machine's and the guests' stay as they are."""
        with self._file("clock", str(seconds)):
            yield

    @contextmanager
    def store_hanging(self, timeout=600):
        """System calls on the store's folder wait until the block ends, as on a hard NFS mount.

        `timeout` replaces the number of seconds after which the daemon takes the store for absent.
        """
        with self._file("hanging", str(timeout)):
            yield

    @contextmanager
    def at(self, step, action, naming=""):
        """Tamper with each call of `step` whose arguments' text contains `naming`.

        `action` is "wait" (until the block ends), "fail", "fail afterwards" or "pass".
        """
        gate = Gate(self.log_file.with_name(f"{step}.calls"))
        with self._file(step, json.dumps([action, naming])):
            yield gate

    @contextmanager
    def _file(self, name, text):
        draft = self.log_file.with_name("draft")
        draft.write_text(text)
        path = draft.rename(draft.with_name(name))
        try:
            yield
        finally:
            path.unlink()


class Gate:
    def __init__(self, record):
        self._record = record
        record.write_text("")
        record.with_suffix(".open").unlink(missing_ok=True)

    def open(self):
        """Let the calls that wait go on, before the block ends."""
        self._record.with_suffix(".open").touch()

    def wait_until_reached(self):
        wait_for(lambda: self.count)

    def wait_until_done(self):
        wait_for(lambda: "done" in self._record.read_text())

    @property
    def count(self):
        return self._record.read_text().count("reached")
