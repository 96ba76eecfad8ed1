"""Failures, as one line and an exit code."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..errors import ConnectionFailedError, SandboxdError, UnauthorizedError
from .output.stdio import STDERR, print_message, sanitize, write

SANDBOXD_FAILED = 125  # as for env, timeout and docker run: unlike 1, hardly any command exits with it
API_FIELD = re.compile(r"`(?:(env|label)s?\.([^`]*)|([a-z_.]+))`")


@contextmanager
def exit_on_error(exit_code: int = 1) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)  # silently, like any program whose reader has had enough
    except (SandboxdError, OSError) as error:
        report_error(error)
        sys.exit(exit_code)


def run_for_each(items: Iterable[str], action: Callable[[str], None]) -> None:
    """One item's failure does not spare the rest."""
    failed = False
    for item in items:
        try:
            action(item)
        except (ConnectionFailedError, UnauthorizedError):
            raise
        except SandboxdError as error:
            report_error(error)
            failed = True
    sys.exit(int(failed))


def report_error(error: SandboxdError | OSError) -> None:
    if isinstance(error, OSError) and error.strerror:
        print_message(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
        return
    if isinstance(error, SandboxdError) and error.code == "setup_failed":
        first, _, output = str(error).partition("\n")
        print_message(first)
        write(STDERR, sanitize(output and f"{output}\n", allowed="\n\t").encode())
        return
    message = " ".join(str(error).splitlines())
    if isinstance(error, SandboxdError) and error.code == "invalid_request":
        message = API_FIELD.sub(_field_as_flag, message)
    print_message(message)


def _field_as_flag(field: re.Match[str]) -> str:
    """The daemon names the fields of its API, such as `memory_mb`, where the user gave a flag."""
    if field[1]:
        return f"--{field[1]} {field[2]!r}"
    flag = "--" + re.sub("[_.]", "-", field[3])
    return flag if any(word.partition("=")[0] == flag for word in sys.argv) else field[0]
