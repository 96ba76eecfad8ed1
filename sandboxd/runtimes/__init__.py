"""The interface to Docker and Kubernetes. The rest of the daemon knows a runtime only through it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from pydantic import BaseModel, Field

from ..guest.protocol.redirect import Outcome

POOL_PREFIX = "sandboxd-pool-"
INSTALLATION = "sandboxd.installation"  # a label
HOSTNAME = "sandbox"
# docs/reference/security.md says what needs each of these, and why others are left out.
CAPABILITIES = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETUID",
    "SYS_CHROOT",
]

AskGuest = Callable[[float], Awaitable[Outcome]]
"""Has a guest ask the shared network helper for its rules, giving that helper some seconds to start."""

BUILT_IN_PREFIX = "sandboxd-builtin-"  # of the images of the built-in templates


def capabilities(allow_ptrace: bool) -> list[str]:
    return [*CAPABILITIES, "SYS_PTRACE"] if allow_ptrace else CAPABILITIES


class Image(BaseModel, frozen=True):
    """An image, and the defaults that it gives to commands."""

    id: str
    name: str
    architecture: str
    user: str = ""
    cwd: str = "/"
    env: dict[str, str] = {}
    is_template: bool = Field(default=False, exclude=True)
    """Whether the engine has it as a template's layer or Dockerfile. This is not stored."""


class Usage(BaseModel, allow_inf_nan=False):
    cpu_seconds: float
    memory_bytes: int = Field(ge=0)
    """The memory that the kernel cannot reclaim, and so not the cache of files."""


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_mb: int


@dataclass(frozen=True)
class Container:
    name: str
    running: bool
    scratch: bool  # made for the daemon's own use, or its pool; has no user's files
    outdated: bool  # runs an older version of the guest
    ending: bool = False  # is being deleted, and has only a little time left
    abandoned: bool = False  # its node has been silent past the deadline


@dataclass(frozen=True)
class Layer:
    key: str
    image_id: str
    size_bytes: int


class LayerStore(Protocol):
    """Images that each add one layer to another image. They are a cache, which anyone may remove."""

    async def add(self, key: str, base_id: str, archive: IO[bytes], size_bytes: int) -> str:
        """Put a tar archive on top of an image, and return the new image's id."""

    async def list(self) -> list[Layer]:
        """List this installation's layers."""

    async def remove(self, key: str) -> bool:
        """Remove a layer, or return False if a container has it."""


class Runtime(Protocol):
    """Starts containers, and opens a stream to the guest in each. A runtime promises that:

    - A method that cannot learn the truth raises UnavailableError. None and False are certain.
    - Every method is safe to repeat, and touches only this installation's containers.
    - A container runs the guest as PID 1, from a read-only mount, whatever its image.
    """

    name: str
    host_id: str
    """Equal for two daemons only if they see the same containers."""
    engine: str
    """The id of the engine or cluster, as `identify` last found it."""
    unenforced_limits: tuple[str, ...]
    keeps_stopped_files: bool
    """Whether a stopped container still has its files, and can be started again.

    If not, the daemon watches for `Container.ending`, to save the files in time.
    """
    can_rename: bool
    """Whether `claim` can give a container a new name."""
    can_resize_quickly: bool
    """Whether `set_limits` is quick enough to fit a warm container to any sandbox during a wake."""
    shares_guest_volume: bool
    """Whether `prepare` fills one volume for all daemons, which must therefore take turns."""
    layers: LayerStore | None
    """Where templates are cached, if this runtime can do that."""
    redirects: bool
    """Whether containers are meant to get the rules that redirect their connections to the guest."""
    memory_bytes: int
    """The memory of the machine that runs the containers, or of this machine if there are many."""
    starts_at_once: int
    """How many containers can start together without slowing each other down."""
    architecture: str
    default_image: str
    built_in_images: dict[str, str]
    """The name of each built-in template's image."""
    folder: Path | None
    """Where containers' files are, if they are on this machine."""

    async def prepare(self, installation: str) -> None:
        """Set up everything that containers need. The daemon calls this before any other method."""

    async def ping(self) -> None:
        """Raise UnavailableError unless the engine or cluster answers."""

    async def identify(self) -> None:
        """Update `engine`, since another engine may have taken over the same address."""

    async def find_image(self, reference: str) -> Image | None:
        """Return the image if it is available, without pulling it where that can be avoided."""

    async def pull_image(self, reference: str) -> Image:
        """Return the image, after pulling it if it is absent."""

    async def build_built_in(self, template: str, on_line: Callable[[str], object]) -> Image:
        """Build the image of a built-in template. `on_line` is called from another thread."""

    async def known_image_id(self, reference: str) -> str | None:
        """Return the id that a name stands for, if that can be told quickly and without a pull."""

    async def build_image(
        self, template: str, context: IO[bytes], dockerfile: str, on_output: Callable[[str], None]
    ) -> Image:
        """Build a template's image from a tar archive. `on_output` runs in a thread, and may raise."""

    async def release_image(self, image: Image) -> Image:
        """Give an image from `build_image` its lasting name, which the template's earlier image had.

        Any other image is returned as it is.
        """

    async def empty_image(self) -> Image:
        """Return an image that is always available, to restore into when a sandbox's own image is gone."""

    async def image_copy(self, image_id: str, beside: str | None) -> str:
        """Identify the unpacked copy of the image that the container `beside` runs on.

        The key changes when the image is unpacked again, because its files then get other inodes.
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
        """Create a container whose only network is loopback, unless `direct`.

        A `scratch` container is for the daemon's own use. It must run on the same machine as `beside`.
        """

    async def claim(self, name: str, new: str) -> None:
        """Mark a warm container as no longer the pool's. `new` differs from `name` only if `can_rename`."""

    async def start(self, name: str) -> None:
        """Start a created or stopped container, and return when `connect` can reach its guest."""

    async def connect(self, name: str, protocol: asyncio.Protocol) -> asyncio.WriteTransport:
        """Open a byte stream to the guest, by running `guest.relay` in the container."""

    async def redirect(self, name: str, ask: AskGuest) -> None:
        """Try to add the redirect rules to a started container that lacks them. `ask` must see the result."""

    async def set_limits(self, name: str, limits: Limits) -> None:
        """Change a container's limits, running or not. Raises ConflictError if it uses more memory."""

    async def stop(self, name: str) -> None:
        """Kill the container at once, without losing a write. Called only if `keeps_stopped_files`."""

    async def remove(self, name: str) -> None:
        """Remove the container with its files and volumes, whether it is running or not."""

    async def inspect(self, name: str) -> Container | None:
        """Describe a container, or return None if it certainly does not exist."""

    async def usage(self, name: str) -> Usage | None:
        """Measure a running container without asking its guest, or return None if this runtime cannot."""

    async def containers(self) -> list[Container]:
        """List this installation's containers, running or not."""

    async def close(self) -> None:
        """Remove what only a running daemon needs."""

    async def tidy(self) -> None:
        """Remove resources that no container uses any more, such as the volumes of older guests."""
