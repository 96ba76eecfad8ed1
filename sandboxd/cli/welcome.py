"""The commands to try that `serve` prints. Each works alone, in a terminal with none of our variables."""

import logging
import os
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ..client.discovery import DEFAULT_URL
from ..config import Config
from .streams import show

log = logging.getLogger(__name__)

TOUR = ("exec demo -- 'echo hello > note'", "stop demo --evict", "exec demo -- cat note", "show demo")


@contextmanager
def welcome(config: Config, url: str, link: str) -> Iterator[None]:
    """A configured token is in no file and is never printed, so it is kept in one while this lasts."""
    token_file = config.data_dir / "configured-token"
    try:
        token_file.unlink(missing_ok=True)
        if config.token:
            token_file.touch(0o600, exist_ok=False)
            token_file.write_text(config.token)
        start = " ".join([*_variables(config, url, token_file), _program()])
        steps = "".join(f"  {start} {step}\n" for step in TOUR)
        show(f"\nTry these in another terminal:\n\n{steps}")
        if config.runtime == "docker":  # a pod's log has more readers than its secrets do
            show(f"The console (this link signs you in once): {link}\n")
    except OSError as error:  # no reason to stop serving
        log.warning("Cannot print commands to try: %s", error)
    try:
        yield
    finally:
        with suppress(OSError):
            token_file.unlink()


def _variables(config: Config, url: str, token_file: Path) -> Iterator[str]:
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    if url != DEFAULT_URL:
        yield f"SANDBOXD_URL={shlex.quote(url)}"
    if config.token:
        yield f'SANDBOXD_TOKEN="$(cat {shlex.quote(str(token_file))})"'
    elif config.data_dir != platformdirs.user_data_path("sandboxd") or "XDG_DATA_HOME" in os.environ:
        yield f"SANDBOXD_DATA_DIR={shlex.quote(str(config.data_dir))}"


def _program() -> str:
    """By its whole path: our PATH may hold a virtual environment that the other terminal's lacks."""
    script = Path(sysconfig.get_path("scripts"), "sandboxd")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "sandboxd"])
