"""Blank containers that are running already, so that a wake need not wait for the engine.

One that is taken is claimed in the runtime before its session begins. So one that looks like the pool's holds
nobody's files, even to a daemon that has lost its database.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..link import Link
from ..models import Settings
from ..network.gateway import Gateway
from ..runtimes import POOL_PREFIX, Image, Limits, Runtime
from .sessions import Status, connect, environment_of

PAUSE = 0.25  # before work that can wait, so that a new sandbox has its first result
MAX_IMAGES = 4
UNUSED_SECONDS = 3600


class WarmContainer(NamedTuple):
    container: str
    image_id: str
    link: Link
    status: Status


class Pool:
    def __init__(self, runtime: Runtime, gateway: Gateway, size: int, mark: str) -> None:
        self._prefix = POOL_PREFIX + mark
        self.containers: set[str] = set()  # also those on their way in or out
        self.changed = asyncio.Event()
        self._runtime, self._gateway, self._size = runtime, gateway, size
        self._blanks: list[WarmContainer] = []
        self._wanted: dict[str, tuple[Image, float]] = {}  # until when; the latest is last

    def want(self, image: Image, *, always: bool = False) -> None:
        _, until = self._wanted.pop(image.id, (image, 0))
        self._wanted[image.id] = (
            image,
            float("inf") if always else max(until, time.monotonic() + UNUSED_SECONDS),
        )
        if len(self._wanted) > MAX_IMAGES:
            del self._wanted[min(self._wanted, key=lambda key: self._wanted[key][1])]
        self.changed.set()

    def forget(self, image: Image) -> None:
        self._wanted.pop(image.id, None)

    def take(self, image_id: str) -> WarmContainer | None:
        """It never comes back. `let_go` follows."""
        blank = next((b for b in self._blanks if b.image_id == image_id and b.link.is_open), None)
        if blank:
            self._blanks.remove(blank)
        return blank

    def let_go(self, blank: WarmContainer, *, used: bool) -> None:
        """One that was not used is left to reconciliation."""
        self.containers.discard(blank.container)
        self.changed.set()
        if not used:
            blank.link.close()

    def discard(self, container: str) -> None:
        for blank in self._blanks:
            if blank.container == container:
                blank.link.close()

    def lacking(self) -> Iterator[Image]:
        for image in self._images().values():
            if sum(blank.image_id == image.id for blank in self._blanks) < self._size:
                yield image

    async def add(self, image: Image, limits: Limits) -> None:
        name = self._prefix + secrets.token_hex(8)
        self.containers.add(name)
        try:
            await self._runtime.create(name, image.id, limits)
            await self._runtime.start(name)
            link, status = await connect(self._runtime, name)
            env = environment_of(self._gateway, image, Settings())
            await link.call("warm", user=image.user, env=env, certificates=self._gateway.dialer.certificates)
        except Exception:
            self.containers.discard(name)  # which leaves it to reconciliation
            raise
        self._blanks.append(WarmContainer(name, image.id, link, status))
        link.lost.add_done_callback(lambda _: self.changed.set())

    async def shed(self, *, everything: bool = False) -> None:
        """Remove those that are dead, or whose image is no longer in use."""
        wanted = {} if everything else self._images()
        spent = [blank for blank in self._blanks if blank.image_id not in wanted or not blank.link.is_open]
        for blank in spent:
            self._blanks.remove(blank)
            self.containers.discard(blank.container)
            blank.link.close()
        await asyncio.gather(*(self._runtime.remove(blank.container) for blank in spent))

    async def close(self) -> None:
        for blank in self._blanks:
            blank.link.close()
        await asyncio.gather(*map(self._runtime.remove, self.containers))

    def _images(self) -> dict[str, Image]:
        """The latest first."""
        now = time.monotonic()
        return {key: image for key, (image, until) in reversed(self._wanted.items()) if until > now}
