"""Opening a link to a container's guest, and sending the guest its settings."""

import logging
from contextlib import suppress
from typing import Literal
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from ..db.tables import SandboxRow
from ..errors import ConflictError, SandboxdError
from ..guest.protocol.proxy_env import PROXY_ENV, TRUST_ENV
from ..guest.protocol.redirect import Outcome
from ..guest.protocol.wire import PROTOCOL
from ..link import Link, parse
from ..models import Name, Settings
from ..network.gateway import Gateway
from ..network.policy import lookup_rules
from ..runtimes import Image, Runtime
from .endings import notice_of
from .settings import limits_of, settings_of

log = logging.getLogger(__name__)

_containers: WeakKeyDictionary[Link, str] = WeakKeyDictionary()


class GuestStatus(BaseModel, allow_inf_nan=False):
    protocol: int
    guest_id: str | None = Field(default=None, max_length=64)
    session: str | None
    sealed: bool
    unused_for: float = Field(ge=0)
    cpu_seconds: float
    peak_memory_bytes: int | None = Field(ge=0, lt=2**63)
    # A guest of version 0.1 reports none of these.
    memory_limit: int | None = None
    memory_held: int = 0
    boot: str | None = Field(None, pattern="^[0-9a-f-]{1,36}$")
    synced: str | None = None
    redirected: bool = False
    paused: bool = False
    had_processes: bool = True
    told: list[Name | Literal[""]] = Field(default=[], max_length=1000)


class _Redirected(BaseModel):
    outcome: Outcome


async def read_status(link: Link) -> GuestStatus:
    return parse(GuestStatus, await link.call("status"))


async def connect(runtime: Runtime, container: str) -> tuple[Link, GuestStatus]:
    link = Link()
    link.transport = await runtime.connect(container, link)
    _containers[link] = container
    try:
        status = await read_status(link)
        if status.protocol > PROTOCOL:
            raise ConflictError("guest_too_new", "A newer sandboxd started this sandbox. Upgrade this one.")
    except BaseException:
        link.close()
        raise
    link.guest_id, link.is_redirected = status.guest_id, status.redirected
    link.start_watchdog()
    return link, status


async def redirect(runtime: Runtime, container: str, link: Link) -> None:
    """Have a container that has just started redirect its connections, if it can."""
    outcome = "no_helper"

    async def ask(wait: float) -> Outcome:
        nonlocal outcome
        outcome = answer = parse(_Redirected, await link.call("redirect", wait=wait)).outcome
        link.is_redirected = answer == "done"
        return answer

    if link.is_redirected or not runtime.redirects:
        return
    try:
        await runtime.redirect(container, ask)
    except SandboxdError as error:
        outcome = error.detail
    if not link.is_redirected:
        log.warning("%s: its connections are not redirected (%s). See `sandboxd doctor`.", container, outcome)


def links_to(container: str | None) -> list[Link]:
    """Return every link that was opened to a container, including those that no session has yet."""
    return [link for link, name in _containers.items() if name == container]


async def reset_memory_limit(runtime: Runtime, row: SandboxRow, status: GuestStatus) -> None:
    """Lower the container's memory limit again, if a stop raised it and was then interrupted."""
    limits = limits_of(settings_of(row))
    limit = limits.memory_mb << 20
    if row.container and (status.memory_limit or 0) > limit and status.memory_held < limit:
        with suppress(ConflictError):
            await runtime.set_limits(row.container, limits)


async def configure(
    gateway: Gateway,
    link: Link,
    row: SandboxRow,
    session_id: str,
    *,
    check_user: bool = False,
    sync_token: str | None = None,
) -> None:
    """Tell the guest its session and settings. It starts the sandbox's services."""
    image, settings = Image.model_validate(row.image), settings_of(row)
    await link.call(
        "configure",
        session=session_id,
        user=image.user,
        cwd=image.cwd,
        env=environment_of(gateway, link, image, settings),
        check_user=check_user,
        ending_notice=notice_of(row),
        sync_token=sync_token or row.sync_token,
        proxied=settings.network.mode != "direct",
        lookups=lookup_rules(settings.network, settings.secrets),
        certificates=_certificates(gateway, settings),
        disk_bytes=(settings.disk_mb << 20) + row.disk_allowance if settings.disk_mb else None,
        services=settings.model_dump()["services"] if row.set_up else {},
    )


def environment_of(gateway: Gateway, link: Link, image: Image, settings: Settings) -> dict[str, str]:
    proxy = {} if link.is_redirected or settings.network.mode == "direct" else PROXY_ENV
    return image.env | proxy | (TRUST_ENV if _certificates(gateway, settings) else {}) | settings.env


def _certificates(gateway: Gateway, settings: Settings) -> str:
    return gateway.dialer.certificates + (gateway.authority.certificate if settings.secrets else "")
