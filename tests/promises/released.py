"""Each release's source. `python -m tests.promises.released VERSION COMMIT` adds a release.

The releases are kept as archives, so that the tests need no git history. Version 0.1 has two: its client with
compose.yaml, and its daemon.
"""

import lzma
import subprocess
import sys
import tarfile
from pathlib import Path

FOLDER = Path(__file__).with_name("releases")
PATHS = ("sandboxd", "migrations", "compose.yaml")


def unpack(version, folder):
    with tarfile.open(FOLDER / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


if __name__ == "__main__":
    version, commit = sys.argv[1:]
    tar = subprocess.check_output(["git", "archive", commit, *PATHS], cwd=Path(__file__).parents[2])
    FOLDER.mkdir(exist_ok=True)
    with lzma.open(FOLDER / f"{version}.tar.xz", "xb") as file:
        file.write(tar)
