"""Peers: sandboxes that another sandbox reaches by a host name."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from anyio.abc import ByteStream

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import NotFoundError
from ..lifecycle import Context
from ..lifecycle.sessions import Session
from ..lifecycle.settings import settings_of
from ..link.streams import ChannelStream
from .caller import Caller
from .dispatch import open_tunnel, to_port

DELETED = "That sandbox was deleted. To reach a new sandbox of its name, remove the peer and add it again."


async def find_ids(caller: Caller, peers: Mapping[str, str], before: SandboxRow | None) -> dict[str, str]:
    """Check that the caller may use the sandboxes that become peers, and return each host's sandbox id.

    A peer that `before` has already keeps its id and needs no check. So a new sandbox that takes a deleted
    peer's name does not become a peer through some unrelated change.
    """
    ids, known = {}, settings_of(before).network.peers if before else {}
    for host, name in peers.items():
        if before and known.get(host) == name:
            ids[host] = before.peer_ids[host]
        else:
            ids[host] = (await caller.authorize_use(name).db(sandboxes.get, name)).id
    return ids


@asynccontextmanager
async def connect(ctx: Context, sandbox_id: str, port: int) -> AsyncIterator[ByteStream]:
    """Wake a peer and connect to one of its ports. The peer stays awake meanwhile."""

    def check(session: Session) -> None:
        if session.sandbox_id != sandbox_id:
            raise NotFoundError("sandbox_not_found", DELETED)

    row = await ctx.db(sandboxes.by_id, sandbox_id)
    if not row or row.state == "deleted":
        raise NotFoundError("sandbox_not_found", DELETED)
    await ctx.sessions.note_caller(row.name, "")
    async with open_tunnel(ctx, row.name, to_port(port), check=check) as channel:
        stream = ChannelStream(channel)
        yield stream
        await stream.aclose()
