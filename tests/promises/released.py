"""Each release's client and compose.yaml. `python -m tests.promises.released VERSION COMMIT` adds one.

They are kept as archives, so that the tests need no git history.
"""

import lzma
import subprocess
import sys
import tarfile
from pathlib import Path

FOLDER = Path(__file__).with_name("releases")
PATHS = ("sandboxd/__init__.py", "sandboxd/errors.py", "sandboxd/client", "sandboxd/models", "compose.yaml")
# The client unpacks folders with the guest's code.
PATHS += tuple(f"sandboxd/guest/{name}.py" for name in ("__init__", "archives", "layout", "walking"))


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
