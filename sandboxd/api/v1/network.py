"""Routes for a sandbox's connection log, exposed ports and secrets. Secrets are settings to the service."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, WebSocket

from ...models import Connection, ExposeRequest, Name, Page, Port, Preview, Secret
from ...models.network import SshRequest
from ...service import network, settings
from ..middleware.permissions import changes, reads, uses
from ..tunnel import serve_tunnel
from .parameters import ApiCaller, Cursor, Limit, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}", tags=["network"], route_class=StrictRoute)


@router.get("/connections")
@reads
async def list_connections(
    caller: ApiCaller,
    name: SandboxName,
    outcome: Literal["allowed", "refused", "failed"] | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Connection]:
    """List the last 1000 connections that the sandbox made or attempted. Does not wake it."""
    return await network.list_connections(caller, name, outcome, cursor, limit)


@router.put("/secrets/{secret}", status_code=204)
@changes
async def set_secret(caller: ApiCaller, name: SandboxName, secret: Name, body: Secret) -> None:
    """Add or replace a secret. The change applies from the sandbox's next request."""
    await settings.set_secret(caller, name, secret, body)


@router.delete("/secrets/{secret}", status_code=204)
@changes
async def delete_secret(caller: ApiCaller, name: SandboxName, secret: Name) -> None:
    """Remove a secret."""
    await settings.delete_secret(caller, name, secret)


@router.get("/ports")
@reads
async def list_ports(caller: ApiCaller, name: SandboxName) -> Page[Preview]:
    """List the exposed ports. A read-only token gets no keys, because a visit wakes the sandbox."""
    return await network.list_ports(caller, name)


@router.put("/ports/{port}")
@changes
async def expose_port(
    caller: ApiCaller, name: SandboxName, port: Port, body: ExposeRequest | None = None
) -> Preview:
    """Give a port a preview URL, which is private unless `public` is true. Does not wake the sandbox."""
    return await network.expose_port(caller, name, port, body or ExposeRequest())


@router.delete("/ports/{port}", status_code=204)
@changes
async def close_port(
    caller: ApiCaller, name: SandboxName, port: Annotated[int, Path(ge=0, le=65535)]
) -> None:
    """Stop exposing a port. If it is exposed again, it gets the same URL and a new key.

    Port 0 stands for all ports of a sandbox that E2B's SDK created.
    """
    await network.close_port(caller, name, port)


@router.websocket("/ports/{port}/connect")
@uses
async def connect_port(caller: ApiCaller, socket: WebSocket, name: SandboxName, port: Port) -> None:
    await serve_tunnel(socket, network.connect(caller, name, port))


@router.websocket("/ssh/connect")
@uses
async def connect_ssh(
    caller: ApiCaller, socket: WebSocket, name: SandboxName, request: Annotated[SshRequest, Query()]
) -> None:
    await serve_tunnel(socket, network.connect_ssh(caller, name, request))
