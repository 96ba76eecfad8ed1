"""Calls the Docker engine from threads, and translates its failures into sandboxd's errors."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from ...errors import DiskFullError, InvalidRequestError, SandboxdError, UnavailableError
from ...threads import Threads

T = TypeVar("T")

SCRATCH = "sandboxd.scratch"  # the label of a container that is for the daemon's own use
GUEST = "sandboxd.guest"  # the label that names a container's guest volume


class Engine:
    """A connection to the engine, made at first use. Slow work on images has threads of its own."""

    def __init__(self, timeout: int = 300) -> None:
        self._timeout = timeout
        self._api: docker.APIClient | None = None
        self._connect_lock = threading.Lock()
        self._quick = Threads("engine", 16)
        self._slow = Threads("images", 8)

    async def __call__(self, work: Callable[[docker.APIClient], T], *, slow: bool = False) -> T:
        """Run `work` with the API client in a thread.

        `work` should catch the errors that it can interpret, such as NotFound. Any other error from the
        engine leaves the outcome unknown, and is raised as a SandboxdError.
        """
        try:
            return await (self._slow if slow else self._quick)(lambda: work(self._connect()))
        except (DockerException, HTTPError, OSError) as error:
            raise _translate(error) from error

    def _connect(self) -> docker.APIClient:
        with self._connect_lock:
            if not (api := self._api):
                api = self._api = connect(self._timeout)
                api.hooks["response"].append(self._check_version)
            return api

    def _check_version(self, response: Any, **_: object) -> None:
        """Drop the connection if the engine refuses our API version, as it may after an upgrade."""
        if response.status_code == 400 and "client version" in response.text:
            self._api = None
            detail = "The Docker engine's version has changed. Try again."
            raise UnavailableError("engine_unavailable", detail, retry_after=0)


def connect(timeout: int) -> docker.APIClient:
    """Connect to the engine that the docker CLI would use: DOCKER_HOST, DOCKER_CONTEXT, current context."""
    api = docker.from_env(timeout=timeout, max_pool_size=32).api
    if api.base_url.startswith("http+docker:"):  # a socket needs no proxy, and the lookup is slow
        api.trust_env = False
    # Keep the library from asking every credential helper before a build. Our builds use a local base.
    api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
    return api


def _translate(error: BaseException) -> SandboxdError:
    if isinstance(error, APIError):
        if "no space left on device" in str(error.explanation).lower():
            return DiskFullError("disk_full", "The Docker engine's disk is full. Free some space there.")
        detail = f"The Docker engine failed: {error.explanation or error}"
        return UnavailableError("engine_unavailable", detail)
    if "paramiko" in str(error):
        detail = "An engine at ssh:// needs paramiko. Install sandboxd with its extra: '.[ssh]'."
        return InvalidRequestError("invalid_config", detail)
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, PermissionError):
        detail = (
            "This user may not use the Docker engine's socket. Add it to the docker group "
            "(sudo usermod -aG docker $USER) and log in again, or use rootless Docker."
        )
    else:
        advice = "Start it, or point DOCKER_HOST or `docker context use` at one that runs."
        detail = f"Cannot reach the Docker engine ({error}). {advice}"
    return UnavailableError("engine_unavailable", detail)
