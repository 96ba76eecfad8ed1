"""The `sandbox-agent` command."""

import signal

from .app import app


def main() -> None:
    signal.signal(signal.SIGTERM, _exit)
    app()


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)  # unwinds, so that the run kills its commands
