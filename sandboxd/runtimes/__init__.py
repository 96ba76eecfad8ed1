"""What starts containers. The rest of the daemon knows only this interface."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

POOL_PREFIX = "sandboxd-pool-"
INSTALLATION = "sandboxd.installation"  # a label
HOSTNAME = "sandbox"
# What apt and sudo need, and the guest to act for every user.
CAPABILITIES = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETFCAP",
    "SETGID",
    "SETUID",
]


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
    ending: bool = False  # is being deleted, and has only a little time left
    abandoned: bool = False  # its node has been silent past the deadline


class Runtime(Protocol):
    """A method that cannot learn the truth raises UnavailableError: None and False are certain.

    Every method touches only this installation's containers, and is safe to repeat.
    """

    name: str
    place: str
    """The same for two daemons only if they see the same containers."""
    engine: str
    """Names the engine or cluster, as `identify` last found it."""
    unenforced_limits: tuple[str, ...]
    reusable: bool
    """Whether a container keeps its files when it stops, and can be renamed and resized at once."""
    architecture: str
    default_image: str
    folder: Path | None
    """Where containers' files are, if that is on this machine."""

    async def prepare(self, installation: str) -> None:
        """Make all that containers need. Called before any other method."""

    async def ping(self) -> None: ...

    async def identify(self) -> None:
        """Ask again which engine this is."""

    async def find_image(self, reference: str) -> Image | None:
        """Without pulling."""

    async def pull_image(self, reference: str) -> Image:
        """Pulls only if it is absent."""

    async def empty_image(self) -> Image: ...

    async def image_copy(self, image_id: str, beside: str | None) -> str:
        """A key that changes when the image is unpacked anew, and so gets other inodes.

        It is of the copy that the container `beside` runs on.
        """

    async def create(
        self,
        name: str,
        image_id: str,
        limits: Limits,
        *,
        scratch: bool = False,
        direct: bool = False,
        beside: str | None = None,
    ) -> None:
        """It has only loopback, unless `direct`."""

    async def claim(self, name: str, new: str) -> None:
        """It is the pool's no longer. `new` is another name only if containers are `reusable`."""

    async def start(self, name: str) -> None: ...

    async def connect(self, name: str, protocol: asyncio.Protocol) -> asyncio.WriteTransport:
        """Open a byte stream to the guest."""

    async def set_limits(self, name: str, limits: Limits) -> None: ...

    async def stop(self, name: str) -> None:
        """At once, keeping its files if it is `reusable`."""

    async def remove(self, name: str) -> None:
        """With its files and volumes, running or not."""

    async def inspect(self, name: str) -> Container | None: ...

    async def containers(self) -> list[Container]: ...

    async def tidy(self) -> None:
        """Remove what only containers that are gone needed."""
