"""Finds the daemon's URL and token, from the environment or the data folder."""

import os
from pathlib import Path

import platformdirs

from ..errors import UnauthorizedError

DEFAULT_URL = "http://127.0.0.1:7450"


def data_dir() -> Path:
    """Return the data folder: SANDBOXD_DATA_DIR, or else the platform's user data folder."""
    return Path(os.environ.get("SANDBOXD_DATA_DIR") or platformdirs.user_data_dir("sandboxd")).expanduser()


def find_url() -> str:
    return os.environ.get("SANDBOXD_URL") or DEFAULT_URL


def find_token(folder: Path | None = None) -> str:
    """Return SANDBOXD_TOKEN, or else the content of the file `token` in the data folder."""
    path = (folder or data_dir()) / "token"
    try:
        return os.environ.get("SANDBOXD_TOKEN") or path.read_text(encoding="utf-8-sig")
    except OSError as error:
        detail = (
            f"No token: SANDBOXD_TOKEN is not set, and {path} cannot be read ({error.strerror}). "
            "Start the daemon with `sandboxd serve`, or set the variable."
        )
        raise UnauthorizedError("no_token", detail) from error
