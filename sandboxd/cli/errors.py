"""Turns errors into a message on stderr and an exit code."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..errors import ConnectionFailedError, SandboxdError, UnauthorizedError
from .output.stdio import STDERR, print_message, sanitize, write

SANDBOXD_FAILED = 125  # as for env, timeout and docker run: unlike 1, hardly any command exits with it
API_FIELD = re.compile(r"`(?:select\.|settings\.)?(?:(env|label)s?\.([^`]*)|([a-z_.]+?)(?:s?\.\d+)?)`")


@contextmanager
def exit_on_error(exit_code: int = 1) -> Iterator[None]:
    """Report a sandboxd or OS error that the block raises, and exit with `exit_code`."""
    try:
        yield
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)  # silently, like any program that SIGPIPE kills
    except (SandboxdError, OSError) as error:
        report_error(error)
        sys.exit(exit_code)


def run_for_each(items: Iterable[str], action: Callable[[str], None]) -> None:
    """Run `action` on every item, even after one fails, and then exit: with 1 if any failed.

    A failure to connect or authenticate stops the loop, because it would repeat for every item.
    """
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
    """Print an error as one line on stderr. A failed set-up is followed by its command's output."""
    if isinstance(error, OSError) and error.strerror:
        print_message(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
        return
    if isinstance(error, SandboxdError) and error.code == "setup_failed":
        first, _, output = str(error).partition("\n")
        print_message(first)
        write(STDERR, sanitize(f"{output}\n" if output else "", allowed="\n\t").encode())
        return
    text = str(error)
    if isinstance(error, SandboxdError) and error.code == "build_failed":  # its output has been shown already
        text = text.partition(" Its last output was:")[0]
    message = " ".join(text.splitlines())
    if isinstance(error, SandboxdError) and error.code == "invalid_request":
        message = API_FIELD.sub(_field_as_flag, message)
    print_message(message)


def _field_as_flag(field: re.Match[str]) -> str:
    """Replace an API field in the daemon's message, such as `memory_mb`, by the flag that the user typed."""
    if field[1]:
        return f"--{field[1]} {field[2]!r}"
    flag = "--" + re.sub("[_.]", "-", field[3])
    return flag if any(word.partition("=")[0] == flag for word in sys.argv) else field[0]
