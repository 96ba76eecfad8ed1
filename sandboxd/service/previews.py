"""Connecting a preview's visitor to a port in a sandbox. The API checks the visitor's key first."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import NotFoundError
from ..guest.protocol.wire import Channel
from ..lifecycle import Context
from ..lifecycle.sessions import Session
from ..network.previews import PreviewOrigin, exposure_of, still_admits
from .dispatch import open_tunnel, to_port


async def find(ctx: Context, origin: PreviewOrigin) -> tuple[str, PreviewOrigin, dict[str, Any]]:
    """Return the sandbox's name, the origin with its id, and how the port is exposed.

    A host may have the sandbox's name in place of its id. Names can be guessed, so a port that was made
    public by itself is public only under the id. A running sandbox costs no query.
    """
    reference, port = origin
    sandbox: Session | SandboxRow | None = next((s for s in ctx.sessions if s.sandbox_id == reference), None)
    if not sandbox and re.fullmatch("[0-9a-f]{16}", reference):
        row = await ctx.db(sandboxes.by_id, reference)
        sandbox = row if row and row.state != "deleted" else None
    sandbox = sandbox or ctx.sessions.get(reference) or await ctx.db(sandboxes.find, reference)
    if not sandbox or not (exposed := exposure_of(sandbox.ports, port)):
        raise _not_found()
    sandbox_id = sandbox.sandbox_id if isinstance(sandbox, Session) else sandbox.id
    if reference != sandbox_id and not exposed.get("every_port"):
        exposed["public"] = False
    if exposed.get("every_port") and exposed["host"] and ":" not in exposed["host"]:
        exposed["host"] += f":{port}"
    return sandbox.name, PreviewOrigin(sandbox_id, port), exposed


@asynccontextmanager
async def connect(
    ctx: Context, name: str, origin: PreviewOrigin, exposed: dict[str, Any], first: bytes, *, idempotent: bool
) -> AsyncIterator[Channel]:
    """Wake the sandbox, wait for the port to listen, and give a channel to it.

    `first` is sent with the connect request. Unless that is `idempotent`, the visitor counts as a caller who
    may change files, and a lost link is not retried.
    """

    def check(session: Session) -> None:
        current = exposure_of(session.ports, origin.port)  # it may have changed while the sandbox woke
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
