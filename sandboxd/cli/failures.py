"""Failures, as one line and an exit code."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import SandboxdError
from .streams import say


@contextmanager
def reported(exit_code: int = 1) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)  # silently, like any program whose reader has had enough
    except (SandboxdError, OSError) as error:
        explain(error)
        sys.exit(exit_code)


def explain(error: SandboxdError | OSError) -> None:
    if isinstance(error, OSError) and error.strerror:
        say(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
    else:
        say(" ".join(str(error).splitlines()))
