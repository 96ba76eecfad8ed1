"""Connecting a preview's visitor to a port in a sandbox. The API checks the visitor's key first."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from ..db import sandboxes
from ..errors import NotFoundError
from ..guest.protocol.wire import Channel
from ..lifecycle import Context
from ..lifecycle.sessions import Session
from ..network.previews import PreviewOrigin, still_admits
from .dispatch import open_tunnel, to_port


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
    may change files, and a lost link is not retried.
    """

    def check(session: Session) -> None:
        current = session.ports.get(str(origin.port))  # it may have changed while the sandbox woke
        if session.sandbox_id != origin.sandbox_id or not still_admits(exposed, current):
            raise _not_found()

    if not idempotent:
        await ctx.sessions.note_caller(name, "")
    track = partial(ctx.gateway.previews.track_visitor, origin)
    async with open_tunnel(ctx, name, to_port(origin.port), first, idempotent, check, track) as channel:
        yield channel


def _not_found() -> NotFoundError:
    detail = "There is no such preview: its port is closed, or its sandbox deleted."
    return NotFoundError("preview_not_found", detail)
