"""The `sandbox-agent` command."""

import signal
import sys

from .app import app


def main() -> None:
    # Exit by an exception, so that the run kills its commands.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app()
