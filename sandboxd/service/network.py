"""A sandbox's ports, which can be exposed or connected to, and the log of its own connections."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from anyio.abc import ByteStream

from ..db import connections, sandboxes
from ..db.tables import SandboxRow
from ..errors import ConflictError, NotFoundError
from ..lifecycle import Context
from ..lifecycle.publish import publish
from ..link.streams import ChannelStream
from ..models import Connection, ExposeRequest, Page, Preview
from ..models.network import SshRequest
from ..network.previews import EVERY_PORT as EVERY_PORT
from ..network.previews import PreviewOrigin, new_exposure
from .caller import Caller
from .dispatch import TunnelTarget, not_repeatable, open_tunnel, to_port

MAX_PORTS = 64

Ports = dict[str, Any]


async def list_connections(
    caller: Caller, name: str, outcome: str | None, cursor: str | None, limit: int
) -> Page[Connection]:
    ctx = caller.authorize_read(name)
    await ctx.gateway.log.flush()
    rows, next_cursor = await ctx.db(connections.search, name, outcome, cursor, limit)
    items = [Connection.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=next_cursor)


async def list_ports(caller: Caller, name: str) -> Page[Preview]:
    """List the exposed ports. A read-only token gets no keys, because a visit wakes the sandbox."""
    ctx = caller.authorize_read(name)
    row = await ctx.db(sandboxes.get, name)
    previews = [_describe(ctx, row, port) for port in sorted(map(int, row.ports))]
    if caller.grant.read_only:
        previews = [preview.model_copy(update={"key": None, "link": preview.url}) for preview in previews]
    return Page(items=previews, next_cursor=None)


async def expose_port(caller: Caller, name: str, port: int, request: ExposeRequest) -> Preview:
    def add(ports: Ports) -> Ports:
        current = ports.get(str(port), new_exposure())
        return ports | {str(port): current | request.model_dump()}

    ctx = caller.authorize_use(name)
    caller.audit(public="true" if request.public else None)
    return _describe(ctx, await _change_ports(ctx, name, add), port)


async def set_public_ports(caller: Caller, name: str, numbers: Collection[int]) -> None:
    """Make these ports public, and close the other public ones. Private ports and port 0 stay as they are."""

    def replace(ports: Ports) -> Ports:
        kept = {key: how for key, how in ports.items() if not how["public"] or int(key) == EVERY_PORT}
        default = ExposeRequest().model_dump()
        return kept | {
            key: ports.get(key, new_exposure() | default) | {"public": True} for key in map(str, numbers)
        }

    await _change_ports(caller.authorize_use(name), name, replace)


@not_repeatable
async def close_port(caller: Caller, name: str, port: int) -> None:
    def drop(ports: Ports) -> Ports:
        if port != EVERY_PORT and str(EVERY_PORT) in ports:
            detail = f"All ports of {name!r} are exposed, so port {port} would stay open. Close port 0 first."
            raise ConflictError("all_ports_exposed", detail)
        if str(port) not in ports:
            raise NotFoundError("port_not_found", f"Port {port} of {name!r} is not exposed.")
        return {key: exposed for key, exposed in ports.items() if key != str(port)}

    await _change_ports(caller.authorize_use(name), name, drop)


def connect(caller: Caller, name: str, port: int) -> AbstractAsyncContextManager[ByteStream]:
    """Open a TCP connection into the sandbox, which stays awake meanwhile. An error resets it."""
    return _connect(caller, name, to_port(port))


def connect_ssh(caller: Caller, name: str, request: SshRequest) -> AbstractAsyncContextManager[ByteStream]:
    """Start an sshd in the sandbox for one connection, and open that connection as `connect` does."""
    return _connect(caller, name, lambda session: ("connect_ssh", request.model_dump()))


@asynccontextmanager
async def _connect(caller: Caller, name: str, target: TunnelTarget) -> AsyncIterator[ByteStream]:
    async with open_tunnel(await caller.authorize_file_change(name), name, target) as channel:
        stream = ChannelStream(channel)
        yield stream
        await stream.aclose()


def _describe(ctx: Context, row: SandboxRow, port: int) -> Preview:
    return ctx.gateway.previews.describe(PreviewOrigin(row.id, port), row.ports[str(port)])


async def _change_ports(ctx: Context, name: str, edit: Callable[[Ports], Ports]) -> SandboxRow:
    async def work() -> SandboxRow:
        row = await ctx.db(sandboxes.get, name)
        before, after = row.ports, edit(row.ports)
        if len(after) > MAX_PORTS:
            raise ConflictError("too_many_ports", f"{name!r} may have {MAX_PORTS} exposed ports. Close one.")
        if after != before:
            await ctx.ping_store()
            row = await ctx.db(sandboxes.update_row, row, ports=after, published=False)
            if session := ctx.sessions.get(name):
                session.update_from(row)
            ctx.gateway.previews.revoke(row.id, before, after)
        return await publish(ctx, row)

    return await ctx.sessions.with_lock(name, work)
