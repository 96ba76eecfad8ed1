"""`serve`: runs the daemon. Importing this module loads the daemon's settings, so it is imported late.

The flags are generated from Config, so that the two cannot drift apart.
"""

import inspect
import logging
import os
import resource
import shlex
import signal
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Timer
from typing import Annotated, Any

import platformdirs
import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ... import logs
from ...client.discovery import DEFAULT_URL
from ...config import Config
from ...errors import InvalidRequestError, SandboxdError
from ..options import command_group
from ..output.stdio import print_line

log = logging.getLogger(__name__)

GRACE_SECONDS = 3

app = command_group("Run the daemon.")
EXAMPLE_COMMANDS = (
    "exec demo -- 'echo hello > note'",
    "stop demo --evict",
    "exec demo -- cat note",
    "show demo",
)


def serve(**flags: Any) -> None:
    """Run the daemon.

    A flag overrides its environment variable. Sandboxes keep running when the daemon exits.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit_on_signal)
    config = load_config(**flags)
    logs.start(config.log_format, config.log_level)
    raise_open_file_limit()
    from ... import daemon  # after the settings are checked, since it is slow to load
    from ...db.lease import LeaseLostError

    if config.log_format == "json":  # log collectors read stdout too, so print no welcome text
        with _log_and_exit_on_error(), _restart_on(LeaseLostError):
            daemon.serve(config)
        return
    with ExitStack() as until_exit, _restart_on(LeaseLostError):
        daemon.serve(config, on_ready=lambda url, link: until_exit.enter_context(welcome(config, url, link)))


@contextmanager
def _log_and_exit_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = isinstance(error, SandboxdError)
        log.error("%s", error if known else "sandboxd failed unexpectedly.", exc_info=not known)
        sys.exit(1)


@contextmanager
def _restart_on(kind: type[Exception]) -> Iterator[None]:
    """Restart the daemon, with the same arguments, if the block raises an exception of this kind."""
    try:
        yield
    except kind as error:
        log.error("%s", error)
        os.execv(sys.executable, [sys.executable, "-m", "sandboxd", *sys.argv[1:]])


def raise_open_file_limit() -> None:
    """Raise the limit on open files.

    At the usual 1,024, the connections of four sandboxes would leave no descriptors for the API or the store.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (10240, 1 << 20):  # macOS may refuse more than the first
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(limit, hard)), hard))


def _exit_on_signal(*_: object) -> None:
    """Handle SIGINT and SIGTERM by exiting, by force if that takes longer than GRACE_SECONDS.

    Once the daemon is serving, it catches these signals itself, and passes them on only after it has shut
    down.
    """
    # Python would wait for a thread that builds or pulls an image, which can take minutes.
    force_exit = Timer(GRACE_SECONDS, os._exit, [0])
    force_exit.daemon = True
    force_exit.start()
    sys.exit(0)


def load_config(**flags: Any) -> Config:
    """Build the settings from the environment and those flags that are not None."""
    try:
        return Config(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problems = []
        for problem in error.errors():  # never quote the value, which may be a token or contain a password
            name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            problems.append(f"Invalid {_flag(name)} or {_variable(name)}: {reason}.")
        raise InvalidRequestError("invalid_config", " ".join(problems)) from None


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """Turn a field of Config into a parameter of `serve`, from which Typer makes a flag."""
    default = field.get_default(call_default_factory=True)
    source = _variable(name) if default in (None, (), {}) else f"{_variable(name)}; default: {default}"
    metavar = name.rpartition("_")[2].upper() if not isinstance(default, int | float) else "N"
    option = typer.Option(_flag(name), metavar=metavar, help=f"{field.description} [{source}]")
    annotation = Annotated[str | None, option]  # Config parses the text, as it does for a variable
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return f"SANDBOXD_{name.upper()}"


@contextmanager
def welcome(config: Config, url: str, link: str) -> Iterator[None]:
    """Print commands to try, and the console's sign-in link.

    Each command works alone, in a terminal that has none of our environment variables. A token from the
    settings is in no file and is never printed, so it is written to a file for those commands until the block
    ends.
    """
    token_file = config.data_dir / "configured-token"
    try:
        token_file.unlink(missing_ok=True)
        if config.token:
            token_file.touch(0o600, exist_ok=False)
            token_file.write_text(config.token)
        prefix = " ".join([*_example_variables(config, url, token_file), _program_path()])
        examples = "".join(f"  {prefix} {command}\n" for command in EXAMPLE_COMMANDS)
        print_line(f"\nTry these in another terminal:\n\n{examples}")
        if config.runtime == "docker":  # not in a pod, whose log more people can read than its secrets
            print_line(f"The console (this link signs you in once): {link}\n")
    except OSError as error:  # no reason to stop serving
        log.warning("Cannot print commands to try: %s", error)
    try:
        yield
    finally:
        with suppress(OSError):
            token_file.unlink()


def _example_variables(config: Config, url: str, token_file: Path) -> Iterator[str]:
    """Yield the variable assignments that a command needs to find this daemon and its token."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    if url != DEFAULT_URL:
        yield f"SANDBOXD_URL={shlex.quote(url)}"
    if config.token:
        yield f'SANDBOXD_TOKEN="$(cat {shlex.quote(str(token_file))})"'
    elif config.data_dir != platformdirs.user_data_path("sandboxd") or "XDG_DATA_HOME" in os.environ:
        yield f"SANDBOXD_DATA_DIR={shlex.quote(str(config.data_dir))}"


def _program_path() -> str:
    """Return how to run sandboxd by its full path: another terminal may lack our virtual environment."""
    script = Path(sysconfig.get_path("scripts"), "sandboxd")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "sandboxd"])


_PARAMETERS = [_parameter(name, field) for name, field in Config.model_fields.items()]
serve.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
app.command()(serve)
