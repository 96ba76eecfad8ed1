from typing import Literal

from fastapi import APIRouter, Request

from ...db import connections
from ...db import sandboxes as queries
from ...models import Connection, ExposeRequest, Name, Page, Port, Preview, Secret
from ...service import ports, sandboxes
from ..middleware.audit import record
from ..middleware.permissions import changes, reads
from .no_retry import not_repeatable
from .parameters import Ctx, Cursor, Limit, SandboxName, grant_of
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}", tags=["network"], route_class=StrictRoute)


@router.get("/connections")
@reads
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
@changes
async def set_secret(ctx: Ctx, name: SandboxName, secret: Name, body: Secret) -> None:
    """Adds one, or gives it a new value. It counts from the next request."""
    await sandboxes.change_secret(ctx, name, secret, body)


@router.delete("/secrets/{secret}", status_code=204)
@changes
@not_repeatable
async def delete_secret(ctx: Ctx, name: SandboxName, secret: Name) -> None:
    await sandboxes.change_secret(ctx, name, secret, None)


@router.get("/ports")
@reads
async def list_ports(ctx: Ctx, name: SandboxName, request: Request) -> Page[Preview]:
    """A reading token gets no keys, since a visit wakes the sandbox."""
    previews = ports.describe(ctx, await ctx.db(queries.get, name))
    if grant_of(request).read_only:
        previews = [each.model_copy(update={"key": None, "link": each.url}) for each in previews]
    return Page(items=previews, next_cursor=None)


@router.put("/ports/{port}")
@changes
async def expose_port(
    ctx: Ctx, name: SandboxName, port: Port, request: Request, body: ExposeRequest | None = None
) -> Preview:
    """Private unless `public` is given. Wakes nothing."""
    public = bool(body and body.public)
    record(request, public="true" if public else None)
    return await ports.expose(ctx, name, port, public=public)


@router.delete("/ports/{port}", status_code=204)
@changes
@not_repeatable
async def close_port(ctx: Ctx, name: SandboxName, port: Port) -> None:
    """Exposed again, it has the same URL and a new key."""
    await ports.close(ctx, name, port)
