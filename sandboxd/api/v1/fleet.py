"""Routes that act on many sandboxes, and the default settings of new sandboxes.

With `Accept: application/x-ndjson`, each sandbox's outcome is a line, which is sent as soon as it is known.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from ...models import (
    Defaults,
    FleetDeleteRequest,
    FleetOutcome,
    FleetStopRequest,
    FleetSummary,
    FleetUpgradeRequest,
    Page,
)
from ...service import admin, fleet
from ..middleware.permissions import administers, filters
from ..schema import streams
from ..streaming import accepts_ndjson, ndjson
from .parameters import ApiCaller
from .strict_route import StrictRoute

router = APIRouter(tags=["fleet"], route_class=StrictRoute)

OUTCOMES: dict[str, Any] = {
    "response_model": Page[FleetOutcome],
    "responses": streams(FleetOutcome, FleetSummary),
}


@router.post("/fleet/stop", **OUTCOMES)
@filters
async def stop_sandboxes(caller: ApiCaller, body: FleetStopRequest, request: Request) -> BaseModel | Response:
    """Stop the selected sandboxes. Those that are not persistent are deleted."""
    return await _respond(request, fleet.stop_many(caller, body))


@router.post("/fleet/delete", **OUTCOMES)
@filters
async def delete_sandboxes(
    caller: ApiCaller, body: FleetDeleteRequest, request: Request
) -> BaseModel | Response:
    """Delete the selected sandboxes. Their labelled snapshots stay, unless `purge` is true."""
    return await _respond(request, fleet.delete_many(caller, body))


@router.post("/fleet/upgrade", **OUTCOMES)
@filters
async def upgrade_sandboxes(
    caller: ApiCaller, body: FleetUpgradeRequest, request: Request
) -> BaseModel | Response:
    """Upgrade the selected sandboxes to a new image."""
    return await _respond(request, fleet.upgrade_many(caller, body))


@router.get("/defaults")
@filters
async def read_defaults(caller: ApiCaller) -> dict[str, Any]:
    """Show the settings that the operator has chosen as defaults for new sandboxes."""
    return await admin.get_defaults(caller)


@router.put("/defaults")
@administers
async def set_defaults(caller: ApiCaller, body: Defaults) -> dict[str, Any]:
    """Replace the default settings of new sandboxes. Existing sandboxes do not change."""
    return await admin.set_defaults(caller, body)


async def _respond(request: Request, outcomes: fleet.Outcomes) -> BaseModel | Response:
    async def lines() -> AsyncGenerator[BaseModel, None]:
        async with aclosing(outcomes):
            async for outcome in outcomes:
                yield outcome
        yield FleetSummary()

    if accepts_ndjson(request):
        return ndjson(lines())
    return Page[FleetOutcome](items=[outcome async for outcome in outcomes], next_cursor=None)
