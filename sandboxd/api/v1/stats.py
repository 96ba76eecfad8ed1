"""Routes for the CPU, memory and disk that sandboxes use now."""

from typing import Annotated

from fastapi import APIRouter, Query

from ...models import Name, Stats
from ...service import stats
from ..middleware.permissions import filters, reads
from .parameters import ApiCaller, SandboxName
from .strict_route import StrictRoute

router = APIRouter(tags=["sandboxes"], route_class=StrictRoute)


@router.get("/sandboxes/{name}/stats")
@reads
async def read_stats(caller: ApiCaller, name: SandboxName) -> Stats:
    """Show a sandbox's use of CPU, memory and disk. Does not wake it or reset its idle timer."""
    return await stats.get(caller, name)


@router.get("/stats")
@filters
async def read_many_stats(
    caller: ApiCaller, sandbox: Annotated[list[Name], Query(max_length=100)]
) -> dict[str, Stats]:
    """Show the stats of several sandboxes, by name.

    A sandbox is left out if it does not exist, the token does not cover it, or it takes over three seconds.
    """
    return await stats.get_many(caller, sandbox)
