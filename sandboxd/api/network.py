from typing import Literal

from fastapi import APIRouter

from ..db import connections
from ..db import sandboxes as queries
from ..lifecycle import ports, sandboxes
from ..models import Connection, ExposeRequest, Name, Page, Port, Preview, Secret
from .parameters import Ctx, Cursor, Limit, SandboxName
from .routing import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}", tags=["network"], route_class=StrictRoute)


@router.get("/connections")
async def list_connections(
    ctx: Ctx,
    name: SandboxName,
    outcome: Literal["allowed", "refused", "failed"] | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Connection]:
    """The last 1000 that the sandbox made or tried. Wakes nothing."""
    await ctx.gateway.log.store()
    rows, next_cursor = await ctx.db(connections.search, name, outcome, cursor, limit)
    items = [Connection.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=next_cursor)


@router.put("/secrets/{secret}", status_code=204)
async def set_secret(ctx: Ctx, name: SandboxName, secret: Name, body: Secret) -> None:
    """Adds one, or gives it a new value. It counts from the next request."""
    await sandboxes.change_secret(ctx, name, secret, body)


@router.delete("/secrets/{secret}", status_code=204)
async def delete_secret(ctx: Ctx, name: SandboxName, secret: Name) -> None:
    await sandboxes.change_secret(ctx, name, secret, None)


@router.get("/ports")
async def list_ports(ctx: Ctx, name: SandboxName) -> Page[Preview]:
    return Page(items=ports.describe(ctx, await ctx.db(queries.get, name)), next_cursor=None)


@router.put("/ports/{port}")
async def expose_port(ctx: Ctx, name: SandboxName, port: Port, body: ExposeRequest | None = None) -> Preview:
    """Private unless `public` is given. Wakes nothing."""
    return await ports.expose(ctx, name, port, public=bool(body and body.public))


@router.delete("/ports/{port}", status_code=204)
async def close_port(ctx: Ctx, name: SandboxName, port: Port) -> None:
    """Exposed again, it has the same URL and a new key."""
    await ports.close(ctx, name, port)
