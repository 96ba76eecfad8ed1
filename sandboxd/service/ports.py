"""Exposing a sandbox's ports, and reaching them."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError, NotFoundError, UnavailableError
from ..guest.protocol.tunnel import TUNNEL_WINDOW
from ..guest.protocol.wire import Channel, LinkLost
from ..lifecycle.context import Context
from ..lifecycle.snapshot import publish
from ..link import Sealed
from ..models import Preview
from ..network.previews import Origin, still_admits
from .dispatch import ATTEMPTS, ready_session, using, woken

MAX_PORTS = 64
WAIT_FOR_SERVICE, WAIT_WITHOUT = 60, 5

Ports = dict[str, Any]


async def expose(ctx: Context, name: str, port: int, *, public: bool) -> Preview:
    def add(ports: Ports) -> Ports:
        if len(ports.keys() | {str(port)}) > MAX_PORTS:
            raise ConflictError("too_many_ports", f"{name!r} has {MAX_PORTS} exposed ports. Close one.")
        return ports | {str(port): ports.get(str(port), {"nonce": secrets.token_hex(8)}) | {"public": public}}

    return next(preview for preview in describe(ctx, await _change(ctx, name, add)) if preview.port == port)


async def close(ctx: Context, name: str, port: int) -> None:
    def drop(ports: Ports) -> Ports:
        if str(port) not in ports:
            raise NotFoundError("port_not_found", f"Port {port} of {name!r} is not exposed.")
        return {key: exposed for key, exposed in ports.items() if key != str(port)}

    await _change(ctx, name, drop)


def describe(ctx: Context, row: SandboxRow) -> list[Preview]:
    previews = ctx.gateway.previews
    return [
        previews.describe(Origin(row.id, int(port)), row.ports[port]) for port in sorted(row.ports, key=int)
    ]


async def find(ctx: Context, origin: Origin) -> tuple[str, dict[str, Any]]:
    """The sandbox's name, and how the port is exposed. A running one costs no query."""
    live = next(
        (session for session in ctx.sessions.values() if session.sandbox_id == origin.sandbox_id), None
    )
    row = None if live else await ctx.db(sandboxes.by_id, origin.sandbox_id)
    owner = live or (row if row and row.state != "deleted" else None)
    if not owner or str(origin.port) not in owner.ports:
        raise _gone()
    return owner.name, owner.ports[str(origin.port)]


@asynccontextmanager
async def connect(
    ctx: Context, name: str, origin: Origin, exposed: Mapping[str, Any], first: bytes, *, safe: bool
) -> AsyncIterator[Channel]:
    """Wakes the sandbox, and waits for the port. `first` goes with the asking, and again only if `safe`."""
    for _ in range(ATTEMPTS):
        session = await ready_session(ctx, name)
        now = session.ports.get(str(origin.port))  # it may have changed while the sandbox woke
        if session.sandbox_id != origin.sandbox_id or not still_admits(exposed, now):
            raise _gone()
        wait, connected = WAIT_FOR_SERVICE if session.settings.services else WAIT_WITHOUT, False
        try:
            with (
                using(session) as link,
                link.channel("connect", port=origin.port, wait=wait, window=TUNNEL_WINDOW) as channel,
                ctx.gateway.previews.visited(origin, channel),
            ):
                if first:
                    await channel.send(first)
                await channel.receive()
                connected = True
                yield channel
            return
        except (Sealed, LinkLost) as error:
            if connected or not (safe or isinstance(error, Sealed)):
                raise
        await woken(ctx, name)  # once the stop is over
    raise UnavailableError("link_lost", "The link to the sandbox keeps breaking.", retry_after=1)


async def _change(ctx: Context, name: str, edit: Callable[[Ports], Ports]) -> SandboxRow:
    async def work() -> SandboxRow:
        row = await ctx.db(sandboxes.get, name)
        if (ports := edit(before := row.ports)) != before:
            await ctx.ping_store()
            row = await ctx.db(sandboxes.advance, row, ports=ports, published=False)
            if session := ctx.sessions.get(name):
                session.follow(row)
            ctx.gateway.previews.revoke(row.id, before, ports)
        return await publish(ctx, row)

    return await ctx.exclusively(name, work)


def _gone() -> NotFoundError:
    return NotFoundError(
        "preview_not_found", "There is no such preview: its port is closed, or its sandbox deleted."
    )
