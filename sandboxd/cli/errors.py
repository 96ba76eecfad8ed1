"""Failures, as one line and an exit code."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..errors import ConnectionFailedError, SandboxdError, UnauthorizedError
from .output.stdio import STDERR, harmless, say, write

OUR_FAILURE = 125  # as for env, timeout and docker run: unlike 1, hardly any command exits with it
FIELD = re.compile(r"`(?:(env|label)s?\.([^`]*)|([a-z_.]+))`")


@contextmanager
def reported(exit_code: int = 1) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)  # silently, like any program whose reader has had enough
    except (SandboxdError, OSError) as error:
        explain(error)
        sys.exit(exit_code)


def for_each(items: Iterable[str], act: Callable[[str], None]) -> None:
    """One item's failure does not spare the rest."""
    failed = False
    for item in items:
        try:
            act(item)
        except (ConnectionFailedError, UnauthorizedError):
            raise
        except SandboxdError as error:
            explain(error)
            failed = True
    sys.exit(int(failed))


def explain(error: SandboxdError | OSError) -> None:
    if isinstance(error, OSError) and error.strerror:
        say(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
        return
    if isinstance(error, SandboxdError) and error.code == "setup_failed":
        first, _, output = str(error).partition("\n")
        say(first)
        write(STDERR, harmless(output and f"{output}\n", keep="\n\t").encode())
        return
    message = " ".join(str(error).splitlines())
    if isinstance(error, SandboxdError) and error.code == "invalid_request":
        message = FIELD.sub(_as_typed, message)
    say(message)


def _as_typed(field: re.Match[str]) -> str:
    """The daemon names the fields of its API, such as `memory_mb`, where the user gave a flag."""
    if field[1]:
        return f"--{field[1]} {field[2]!r}"
    flag = "--" + re.sub("[_.]", "-", field[3])
    return flag if any(word.partition("=")[0] == flag for word in sys.argv) else field[0]
