"""CPU, memory and disk in use now. Asking never wakes a sandbox, and never counts as use."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import SandboxdError
from ...guest.protocol.wire import LinkLost
from ...lifecycle import Context
from ...link import parse
from ...models import Name, Stats
from ...service.dispatch import look
from ..middleware.permissions import filters, reads
from .parameters import Ctx, SandboxName, grant_of
from .strict_route import StrictRoute

router = APIRouter(tags=["sandboxes"], route_class=StrictRoute)

TIMEOUT = 3


@router.get("/sandboxes/{name}/stats")
@reads
async def read_stats(ctx: Ctx, name: SandboxName) -> Stats:
    """Never wakes, and never counts as use."""
    return await _read(ctx, name)


@router.get("/stats")
@filters
async def read_many_stats(
    ctx: Ctx, request: Request, sandbox: Annotated[list[Name], Query(max_length=100)]
) -> dict[str, Stats]:
    """By name. Left out is one that is gone, not the token's, or silent for three seconds."""
    found = {}

    async def read(name: str) -> None:
        with suppress(SandboxdError, LinkLost, TimeoutError):
            found[name] = await asyncio.wait_for(_read(ctx, name), TIMEOUT)

    await asyncio.gather(*map(read, filter(grant_of(request).covers, set(sandbox))))
    return found


async def _read(ctx: Context, name: str) -> Stats:
    figures = await look(ctx, name, "stats")
    return parse(Stats, (figures or {}) | {"running": figures is not None})
