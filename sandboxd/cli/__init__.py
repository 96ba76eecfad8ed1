"""The `sandboxd` command, built on the Python client. Start at `app.py`, which lists the commands.

To start quickly, it imports the daemon's code only inside the commands that need it: `serve`, `doctor`,
`build-images`, and `store ...` when no daemon runs.
"""

import atexit
import gc
import os
import signal
import sys

from .app import app
from .errors import exit_on_error


def main() -> None:
    # Open /dev/null on any closed standard stream, or the next socket would get its descriptor.
    while (fd := os.open(os.devnull, os.O_RDWR)) < 3:
        pass
    os.close(fd)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    # Collecting garbage during the imports and at the exit would take a tenth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # the search for them is slow
    with exit_on_error():
        app(prog_name="sandboxd")
