"""What starts containers. The rest of the daemon knows only this interface."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

POOL_PREFIX = "sandboxd-pool-"


class Image(BaseModel, frozen=True):
    """An image, and the defaults that it gives to commands."""

    id: str
    name: str
    architecture: str
    user: str = ""
    cwd: str = "/"
    env: dict[str, str] = {}


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_mb: int


@dataclass(frozen=True)
class Container:
    name: str
    running: bool
    scratch: bool  # made for the daemon's own use, or its pool; holds nobody's files
    outdated: bool  # has an earlier guest


class Runtime(Protocol):
    """A method that cannot learn the truth raises UnavailableError: None and False are certain.

    Every method touches only this installation's containers, and is safe to repeat.
    """

    architecture: str
    default_image: str
    folder: Path | None
    """Where containers' files are, if that is on this machine."""

    async def prepare(self, installation: str) -> None:
        """Make all that containers need. Called before any other method."""

    async def ping(self) -> None: ...

    async def find_image(self, reference: str) -> Image | None:
        """Without pulling."""

    async def pull_image(self, reference: str) -> Image:
        """Pulls only if it is absent."""

    async def empty_image(self) -> Image: ...

    async def image_copy(self, image_id: str) -> str:
        """A key that changes when the image is unpacked anew, and so gets other inodes."""

    async def create(
        self, name: str, image_id: str, limits: Limits, *, scratch: bool = False, direct: bool = False
    ) -> None:
        """It has only loopback, unless `direct`."""

    async def rename(self, name: str, new: str) -> None: ...

    async def start(self, name: str) -> None: ...

    async def connect(self, name: str, protocol: asyncio.Protocol) -> asyncio.WriteTransport:
        """Open a byte stream to the guest."""

    async def set_limits(self, name: str, limits: Limits) -> None: ...

    async def stop(self, name: str) -> None:
        """At once, keeping its files."""

    async def remove(self, name: str) -> None:
        """With its files and volumes, running or not."""

    async def inspect(self, name: str) -> Container | None: ...

    async def containers(self) -> list[Container]: ...

    async def tidy(self) -> None:
        """Remove what only containers that are gone needed."""
