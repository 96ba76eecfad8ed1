"""`serve`. Its flags are made from Config, so that the two cannot drift apart."""

import inspect
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Timer
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from .. import logs
from ..config import Config
from ..errors import InvalidRequestError, SandboxdError
from .options import group
from .welcome import welcome

log = logging.getLogger(__name__)

GRACE_SECONDS = 3

app = group("Run the daemon.")


def serve(**flags: Any) -> None:
    """Run the daemon. A flag wins over its variable. Sandboxes keep running when it exits."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)
    config = configure(flags)
    logs.start(config.log_format, config.log_level)
    allow_many_files()
    from .. import daemon  # after the settings are checked, since it is slow to load
    from ..db.lease import LeaseLostError

    if config.log_format == "json":  # whatever collects it reads stdout too, so nothing else is printed
        with _logging_failure(), _afresh_after(LeaseLostError):
            daemon.serve(config)
        return
    with ExitStack() as until_exit, _afresh_after(LeaseLostError):
        daemon.serve(config, on_ready=lambda url, link: until_exit.enter_context(welcome(config, url, link)))


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = isinstance(error, SandboxdError)
        log.error("%s", error if known else "sandboxd failed unexpectedly.", exc_info=not known)
        sys.exit(1)


@contextmanager
def _afresh_after(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        log.error("%s", error)
        os.execv(sys.executable, [sys.executable, "-m", "sandboxd", *sys.argv[1:]])


def allow_many_files() -> None:
    """At the usual 1,024, the connections of four sandboxes would leave none for the API or the store."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (10240, 1 << 20):  # macOS may refuse more than the first
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


def _leave(*_: object) -> None:
    """Once it is serving, the daemon holds a signal back until it has closed."""
    # Python would wait for a thread that builds or pulls an image, which can take minutes.
    impatience = Timer(GRACE_SECONDS, os._exit, [0])
    impatience.daemon = True
    impatience.start()
    sys.exit(0)


def configure(flags: dict[str, Any]) -> Config:
    try:
        return Config(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        # Never with the value, which may be a token or hold a password.
        faults = [
            (str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")) for fault in error.errors()
        ]
        detail = " ".join(f"Invalid {_flag(name)} or {_variable(name)}: {why}." for name, why in faults)
        raise InvalidRequestError("invalid_config", detail) from None


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    default = field.get_default(call_default_factory=True)
    source = _variable(name) if default in (None, (), {}) else f"{_variable(name)}; default: {default}"
    metavar = name.rpartition("_")[2].upper() if not isinstance(default, int | float) else "N"
    option = typer.Option(_flag(name), metavar=metavar, help=f"{field.description} [{source}]")
    text = Annotated[str | None, option]  # Config parses it, as it does a variable
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return f"SANDBOXD_{name.upper()}"


serve.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [_parameter(name, field) for name, field in Config.model_fields.items()]
)
app.command()(serve)
