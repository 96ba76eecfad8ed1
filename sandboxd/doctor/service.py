"""Checks that a daemon answers, and accepts the token that commands would send to it."""

import os
from contextlib import suppress

import httpx2

from ..client.discovery import find_token
from ..client.transport import LOOPBACK
from ..config import Config
from ..errors import UnauthorizedError
from ..models import Problem
from .findings import Finding

TIMEOUT = 20  # long, because the daemon may itself be waiting for a store that hangs
FIX_TOKEN = "Set SANDBOXD_TOKEN to the daemon's token, or SANDBOXD_DATA_DIR to its data folder."
FIX_URL = "Correct SANDBOXD_URL. If another program has the port, end it or set SANDBOXD_PORT."


def check(config: Config) -> Finding:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    configured_url = f"http://{f'[{host}]' if ':' in host else host}:{config.port}"
    url = (os.environ.get("SANDBOXD_URL") or configured_url).rstrip("/")
    try:
        with httpx2.Client(timeout=TIMEOUT, trust_env=httpx2.URL(url).host not in LOOPBACK) as http:
            return _check_health(http, url) or _check_token(http, url, config)
    except httpx2.ConnectError as error:
        return Finding("daemon", "warning", f"No daemon answers at {url} ({error}).", "Run `sandboxd serve`.")
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        detail = f"Asking {url} failed: {str(error).rstrip('.') or type(error).__name__}."
        return Finding("daemon", "fault", detail, FIX_URL)


def _check_health(http: httpx2.Client, url: str) -> Finding | None:
    """Return what is wrong with the daemon's health, or None if it is ready."""
    response = http.get(f"{url}/healthz")
    with suppress(ValueError):
        if response.json() == {"status": "ok"}:
            return None
        problem = Problem.model_validate_json(response.content)
        detail = f"The daemon at {url} is not ready. {problem.detail}"
        if problem.code == "not_ready":
            return Finding("daemon", "warning", detail, "Wait for it. Its log shows the progress.")
        remedy = "Fix that, and the daemon continues. If the checks above pass, its settings differ."
        return Finding("daemon", "fault", detail, remedy)
    detail = f"What answers at {url}, with status {response.status_code}, is not sandboxd."
    return Finding("daemon", "fault", detail, FIX_URL)


def _check_token(http: httpx2.Client, url: str, config: Config) -> Finding:
    try:
        token = config.token or find_token(config.data_dir)
    except UnauthorizedError:
        return Finding("daemon", "fault", f"The daemon at {url} is ready, but there is no token.", FIX_TOKEN)
    headers = {"authorization": f"Bearer {token.strip()}"}
    usable = token.isascii() and token.strip().isprintable() and token.strip()  # or httpx would quote it
    if not usable or http.get(f"{url}/v1/sandboxes?limit=1", headers=headers).status_code == 401:
        return Finding("daemon", "fault", f"The daemon at {url} does not take the token.", FIX_TOKEN)
    return Finding("daemon", "ok", f"The daemon at {url} is ready, and takes the token.")
