"""The daemon's hold on a running guest."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from ..db.tables import SandboxRow, now
from ..errors import ConflictError, UnavailableError
from ..guest.protocol.proxy_env import PROXY_ENV, TRUST_ENV
from ..guest.protocol.wire import PROTOCOL
from ..link import Link, parse
from ..models import Settings
from ..network.gateway import Gateway
from ..network.routes import Routes
from ..runtimes import Image, Limits, Runtime

_links: WeakKeyDictionary[Link, str] = WeakKeyDictionary()  # also those that no session has yet


class Status(BaseModel, allow_inf_nan=False):
    protocol: int
    guest_id: str | None = Field(default=None, max_length=64)
    session: str | None
    sealed: bool
    unused_for: float = Field(ge=0)
    cpu_seconds: float
    peak_memory_bytes: int | None = Field(ge=0, lt=2**63)
    # A guest of the first release reports none of these.
    memory_limit: int | None = None
    memory_held: int = 0
    boot: str | None = Field(None, pattern="^[0-9a-f-]{1,36}$")
    synced: str | None = None


@dataclass
class Session:
    id: str
    sandbox_id: str
    name: str
    settings: Settings
    link: Link
    routes: Routes
    ports: dict[str, Any] = field(default_factory=dict)
    set_up: bool = False
    generation: int = -1
    keeps: bool = False
    """Whether this daemon is the one that carries its connections, saves it and stops it when idle."""
    orphaned: bool = False
    """Its keeper is gone, and we had no room to take over. Meanwhile we save it, and stop it when idle."""
    withheld: bool = False
    """Callers wait for the work that began this session, since that may only want to save and stop it."""
    calls: int = 0
    caller: str | None = None
    """What the database holds, if known."""
    last_used: float = field(default_factory=time.monotonic)
    """A hint for when to ask. The guest decides whether it is idle."""
    leave_until: float = 0
    """When to ask again, if it was not idle."""
    saved: float = field(default_factory=time.monotonic)
    """When its files were last known to be in the store."""
    save_seconds: float = 0
    pulse: str | None = None
    retry_at: float = 0
    failures: int = 0

    @property
    def last_used_at(self) -> datetime:
        return now() - timedelta(seconds=0 if self.calls else time.monotonic() - self.last_used)

    def follow(self, row: SandboxRow) -> None:
        """Take on its settings."""
        self.generation = row.generation
        self.settings, self.ports, self.set_up = settings_of(row), row.ports, row.set_up
        self.routes.update(self.settings.network, self.settings.secrets, row.secrets)

    def note_saved(self, began: float, pulse: str | None) -> None:
        self.saved, self.save_seconds, self.pulse = began, time.monotonic() - began, pulse
        self.failures, self.retry_at = 0, 0

    def back_off(self, error: Exception) -> None:
        """After a failed save. Trying an absent store is cheap; reading too many files again is not."""
        longest = 30 if isinstance(error, UnavailableError) else 600
        self.retry_at = time.monotonic() + min(longest, 2 << min(self.failures, 10))
        self.failures += 1


def settings_of(row: SandboxRow) -> Settings:
    return Settings.model_validate(row.settings)


def limits_of(settings: Settings) -> Limits:
    return Limits(settings.cpus, settings.memory_mb)


async def connect(runtime: Runtime, container: str) -> tuple[Link, Status]:
    link = Link()
    link.transport = await runtime.connect(container, link)
    _links[link] = container
    try:
        status = parse(Status, await link.call("status"))
        if status.protocol > PROTOCOL:
            raise ConflictError("guest_too_new", "A newer sandboxd started this sandbox. Upgrade this one.")
    except BaseException:
        link.close()
        raise
    link.guest_id = status.guest_id
    link.watch()
    return link, status


async def correct_limits(runtime: Runtime, row: SandboxRow, status: Status) -> None:
    """Take back the memory that was lent for a stop, if that stop was cut off before it could."""
    limits = limits_of(settings_of(row))
    if (
        row.container
        and status.memory_limit
        and status.memory_limit > limits.memory_mb << 20 > status.memory_held
    ):
        with suppress(ConflictError):
            await runtime.set_limits(row.container, limits)


def links_to(container: str | None) -> list[Link]:
    return [link for link, name in _links.items() if name == container]


async def configure(
    gateway: Gateway,
    link: Link,
    row: SandboxRow,
    session_id: str,
    *,
    check_user: bool = False,
    sync_token: str | None = None,
) -> None:
    image, settings = Image.model_validate(row.image), settings_of(row)
    await link.call(
        "configure",
        session=session_id,
        user=image.user,
        cwd=image.cwd,
        env=environment_of(gateway, image, settings),
        check_user=check_user,
        sync_token=sync_token or row.sync_token,
        proxied=settings.network.mode != "direct",
        certificates=_certificates(gateway, settings),
        disk_bytes=settings.disk_mb and settings.disk_mb << 20,
        services=settings.model_dump()["services"] if row.set_up else {},
    )


def environment_of(gateway: Gateway, image: Image, settings: Settings) -> dict[str, str]:
    proxy = {} if settings.network.mode == "direct" else PROXY_ENV
    return image.env | proxy | (TRUST_ENV if _certificates(gateway, settings) else {}) | settings.env


def _certificates(gateway: Gateway, settings: Settings) -> str:
    return gateway.dialer.certificates + (gateway.authority.certificate if settings.secrets else "")
