"""Connecting a preview's visitor to a port in a sandbox. The API checks the visitor's key first."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from ..db import sandboxes
from ..errors import NotFoundError
from ..guest.protocol.tunnel import TUNNEL_WINDOW
from ..guest.protocol.wire import Channel, LinkLost
from ..lifecycle import Context
from ..link import Sealed
from ..network.previews import PreviewOrigin, still_admits
from .dispatch import ATTEMPTS, ensure_running, link_keeps_breaking

# How many seconds to wait for the port to listen, in a sandbox with and without services.
WAIT_FOR_SERVICE, WAIT_WITHOUT = 60, 5


async def find(ctx: Context, origin: PreviewOrigin) -> tuple[str, dict[str, Any]]:
    """Return the sandbox's name, and how the port is exposed. A running sandbox costs no query."""
    live = next((session for session in ctx.sessions if session.sandbox_id == origin.sandbox_id), None)
    row = None if live else await ctx.db(sandboxes.by_id, origin.sandbox_id)
    sandbox = live or (row if row and row.state != "deleted" else None)
    if not sandbox or str(origin.port) not in sandbox.ports:
        raise _not_found()
    return sandbox.name, sandbox.ports[str(origin.port)]


@asynccontextmanager
async def connect(
    ctx: Context, name: str, origin: PreviewOrigin, exposed: dict[str, Any], first: bytes, *, idempotent: bool
) -> AsyncIterator[Channel]:
    """Wake the sandbox, wait for the port to listen, and give a channel to it.

    `first` is sent with the connect request. Unless that is `idempotent`, the visitor counts as a caller who
    may change files, and a lost link is not retried. This has its own retry loop because it is a context
    manager, and must check the port again after each wake.
    """
    if not idempotent:
        await ctx.sessions.note_caller(name, "")
    for _ in range(ATTEMPTS):
        session = ctx.sessions.ready(name) or await ensure_running(ctx, name)
        current = session.ports.get(str(origin.port))  # it may have changed while the sandbox woke
        if session.sandbox_id != origin.sandbox_id or not still_admits(exposed, current):
            raise _not_found()
        wait, connected = WAIT_FOR_SERVICE if session.settings.services else WAIT_WITHOUT, False
        try:
            with (
                session.in_use() as link,
                link.channel("connect", port=origin.port, wait=wait, window=TUNNEL_WINDOW) as channel,
                ctx.gateway.previews.track_visitor(origin, channel),
            ):
                if first:
                    await channel.send(first)
                await channel.receive()
                connected = True
                yield channel
            return
        except (Sealed, LinkLost) as error:
            if connected or not (idempotent or isinstance(error, Sealed)):
                raise
        await ensure_running(ctx, name)  # waits for the stop to finish
    raise link_keeps_breaking()


def _not_found() -> NotFoundError:
    detail = "There is no such preview: its port is closed, or its sandbox deleted."
    return NotFoundError("preview_not_found", detail)
