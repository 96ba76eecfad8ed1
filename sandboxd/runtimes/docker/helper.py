"""Runs the network helper, which adds the rules that redirect a sandbox's connections to its guest.

One shared helper serves all containers in a few milliseconds each. Where it cannot, a helper is started for
a single container, which costs as much as starting that container did.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.types import LogConfig

from ...guest.protocol.layout import command_line
from .. import INSTALLATION, AskGuest
from . import guest_volume, images
from .engine import SCRATCH, Engine

START_SECONDS = 3
ONCE_SECONDS = 60
CONFLICT = 409


def shared_name(volume: str) -> str:
    """Name the shared helper. Each guest volume has its own, since the helper's socket is in the volume."""
    return volume.replace("-guest-", "-helper-")


class Helpers:
    def __init__(
        self, engine: Engine, daemon_tag: str, ensure_image: Callable[[], Awaitable[object]]
    ) -> None:
        self._engine, self._daemon_tag, self._ensure_image = engine, daemon_tag, ensure_image
        self._restart_lock = asyncio.Lock()
        self._restarted_at = 0.0

    async def redirect(
        self, container: str, installation: str, ensure_volume: Callable[[], Awaitable[str]], ask: AskGuest
    ) -> None:
        """Try the shared helper, then a new shared helper, and last a helper for this container alone."""
        began = time.monotonic()
        if (outcome := await ask(0)) in ("done", "unsupported"):
            return
        volume, _ = await asyncio.gather(ensure_volume(), self._ensure_image())
        if outcome == "no_helper":
            async with self._restart_lock:
                if self._restarted_at < began:  # otherwise another container's start has just done it
                    await self._engine(lambda api: _restart_shared(api, installation, volume))
                    self._restarted_at = time.monotonic()
            outcome = await ask(START_SECONDS)
        if outcome in ("no_helper", "denied"):
            name = f"sandboxd-helper-{self._daemon_tag}{secrets.token_hex(8)}"
            await self._engine(lambda api: _run_once(api, name, installation, volume, container))
            await ask(0)


def _restart_shared(api: docker.APIClient, installation: str, volume: str) -> None:
    name = shared_name(volume)
    try:
        with suppress(NotFound):
            api.remove_container(name, force=True)
        mount = guest_volume.mount(volume, read_only=False)
        api.start(_create(api, name, installation, [], mounts=[mount], network_mode="none"))
    except APIError as error:
        if error.status_code != CONFLICT:  # with several daemons, another may be doing the same
            raise


def _run_once(api: docker.APIClient, name: str, installation: str, volume: str, container: str) -> None:
    options = {"mounts": [guest_volume.mount(volume)], "network_mode": f"container:{container}"}
    helper = _create(api, name, installation, ["once"], **options)
    try:
        api.start(helper)
        api.wait(helper, timeout=ONCE_SECONDS)
    finally:
        with suppress(NotFound):
            api.remove_container(helper, force=True)


def _create(api: docker.APIClient, name: str, installation: str, arguments: list[str], **options: Any) -> str:
    host_config = api.create_host_config(
        cap_drop=["ALL"],
        cap_add=["NET_ADMIN"],
        security_opt=["no-new-privileges"],
        init=False,
        log_config=LogConfig(type="none"),
        **options,
    )
    created = api.create_container(
        images.EMPTY_IMAGE,
        name=name,
        entrypoint=command_line("tools.net_helper") + arguments,
        user="0:0",
        stop_signal="SIGKILL",
        labels={INSTALLATION: installation, SCRATCH: "1"},
        host_config=host_config,
        use_config_proxy=False,
    )
    return str(created["Id"])
