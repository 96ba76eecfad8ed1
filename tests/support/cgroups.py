"""A cgroup for all that a test's engine or node starts, in each of the machine's hierarchies."""

import os
from contextlib import suppress
from pathlib import Path

from .daemon import wait_for

ROOT = Path("/sys/fs/cgroup")


class Cgroup:
    def __init__(self, name):
        roots = [ROOT] if (ROOT / "cgroup.procs").exists() else ROOT.iterdir()
        self.name, self.folders = name, [root / name for root in roots if not root.is_symlink()]

    def make(self):
        for folder in self.folders:
            folder.mkdir(exist_ok=True)
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (folder.parent / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())

    def enter(self):
        """Move this process into the cgroup."""
        for folder in self.folders:
            (folder / "cgroup.procs").write_text(str(os.getpid()))

    def remove(self):
        wait_for(self._try_to_remove)

    def _try_to_remove(self):
        with suppress(OSError):  # until its processes have gone
            for top in self.folders:
                for folder, _, _ in os.walk(top, topdown=False):
                    os.rmdir(folder)
            return True
        return False
