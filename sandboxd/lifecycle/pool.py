"""The pool of warm containers. They are running already, so that a wake need not wait for the engine.

A container that is taken is claimed in the runtime before its session begins. So a container that looks like
the pool's never has a user's files, and even a daemon that has lost its database may remove it.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from ..link import Link
from ..models import Settings
from ..network.gateway import Gateway
from ..runtimes import POOL_PREFIX, Image, Limits, Runtime
from .handshake import GuestStatus, connect, environment_of, redirect

BACKGROUND_DELAY = 0.25  # seconds before work that can wait, so that a new sandbox's first call goes first
MAX_IMAGES = 4
UNUSED_SECONDS = 3600


class WarmContainer(NamedTuple):
    name: str
    image_id: str
    link: Link
    status: GuestStatus
    tree: str | None
    """The template's files that were restored into it, if its image is a template's layer."""


class Pool:
    def __init__(self, runtime: Runtime, gateway: Gateway, size: int, daemon_tag: str) -> None:
        self._prefix = POOL_PREFIX + daemon_tag
        self.containers: set[str] = set()  # also those that are being created or claimed
        self.changed = asyncio.Event()
        self._runtime, self._gateway, self._size = runtime, gateway, size
        self._idle: list[WarmContainer] = []
        self._wanted: dict[str, tuple[Image, float]] = {}  # with its expiry; most recent last

    def want(self, image: Image, *, always: bool = False) -> None:
        """Ask for warm containers of an image, for the next hour or `always`."""
        _, until = self._wanted.pop(image.id, (image, 0))
        until = float("inf") if always else max(until, time.monotonic() + UNUSED_SECONDS)
        self._wanted[image.id] = image, until
        if len(self._wanted) > MAX_IMAGES:
            del self._wanted[min(self._wanted, key=lambda key: self._wanted[key][1])]
        self.changed.set()

    def forget(self, image: Image) -> None:
        self._wanted.pop(image.id, None)
        self.changed.set()

    def take(self, image_id: str) -> WarmContainer | None:
        """Take a warm container out of the pool for good. The caller must `release` it afterwards."""
        warm = next((w for w in self._idle if w.image_id == image_id and w.link.is_open), None)
        if warm:
            self._idle.remove(warm)
        return warm

    def release(self, warm: WarmContainer, *, used: bool) -> None:
        """Stop tracking a container that was taken. If it was not `used`, reconciliation removes it."""
        self.containers.discard(warm.name)
        self.changed.set()
        if not used:
            warm.link.close()

    def put_back(self, warm: WarmContainer) -> None:
        """Offer a container again that was taken, and has not been touched."""
        self._idle.append(warm)

    def discard(self, container: str) -> None:
        """Stop offering a container that has died. `prune` removes it."""
        for warm in self._idle:
            if warm.name == container:
                warm.link.close()

    def lacking(self) -> Iterator[Image]:
        """Yield the images that have too few warm containers."""
        for image in self._images().values():
            if sum(warm.image_id == image.id for warm in self._idle) < self._size:
                yield image

    async def add(
        self, image: Image, limits: Limits, fill: Callable[[str, Link], Awaitable[str | None]]
    ) -> None:
        """Start a warm container. `fill` may restore a tree into it, and returns that tree."""
        name = self._prefix + secrets.token_hex(8)
        self.containers.add(name)
        try:
            await self._runtime.create(name, image.id, limits)
            await self._runtime.start(name)
            link, status = await connect(self._runtime, name)
            await redirect(self._runtime, name, link)
            tree = await fill(name, link)
            env = environment_of(self._gateway, link, image, Settings())
            await link.call("warm", user=image.user, env=env, certificates=self._gateway.dialer.certificates)
        except Exception:
            self.containers.discard(name)  # so reconciliation removes it
            raise
        self._idle.append(WarmContainer(name, image.id, link, status, tree))
        link.lost.add_done_callback(lambda _: self.changed.set())

    async def prune(self, *, everything: bool = False) -> None:
        """Remove the containers that are dead, or whose image is no longer in use."""
        wanted = {} if everything else self._images()
        spent = [warm for warm in self._idle if warm.image_id not in wanted or not warm.link.is_open]
        for warm in spent:
            self._idle.remove(warm)
            self.containers.discard(warm.name)
            warm.link.close()
        await asyncio.gather(*(self._runtime.remove(warm.name) for warm in spent))

    async def close(self) -> None:
        for warm in self._idle:
            warm.link.close()
        await asyncio.gather(*map(self._runtime.remove, self.containers))

    def _images(self) -> dict[str, Image]:
        """Return the wanted images, most recently used first."""
        now = time.monotonic()
        return {key: image for key, (image, until) in reversed(self._wanted.items()) if until > now}
