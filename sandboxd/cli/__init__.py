"""The `sandboxd` command. Only `serve` and direct work on the store import the daemon's code."""

import os
import signal
import sys

from .app import app
from .errors import exit_on_error


def main() -> None:
    # A closed standard stream's number would otherwise go to the next socket.
    while (fd := os.open(os.devnull, os.O_RDWR)) < 3:
        pass
    os.close(fd)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    with exit_on_error():
        app(prog_name="sandboxd")
