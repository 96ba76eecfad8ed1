"""Work on the store as a whole. With `Accept: application/x-ndjson`, progress comes before the result."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from ...lifecycle import Context
from ...models import CollectionReport, CollectionRequest, Progress, UsageReport, VerificationReport
from ...snapshots.maintenance import Report
from ...snapshots.maintenance.collection import collect
from ...snapshots.maintenance.usage import usage
from ...snapshots.maintenance.verification import verify
from ...snapshots.repository import Repository
from ..middleware.permissions import administers
from ..streaming import NDJSON, ndjson
from .parameters import Ctx
from .strict_route import StrictRoute

router = APIRouter(prefix="/store", tags=["store"], route_class=StrictRoute)

STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {NDJSON: {}}}}
PROGRESS_SECONDS = 0.2

Work = Callable[[Repository, Report], BaseModel]


@router.post("/verify", response_model=VerificationReport, responses=STREAMS)
@administers
async def verify_store(ctx: Ctx, request: Request) -> BaseModel | Response:
    """Reads every object, and names the snapshots that each missing or damaged one affects."""
    return await _answer(ctx, request, verify)


@router.post("/gc", response_model=CollectionReport, responses=STREAMS)
@administers
async def collect_garbage(
    ctx: Ctx, request: Request, body: CollectionRequest | None = None
) -> BaseModel | Response:
    """Applies retention, and removes what no snapshot needs."""
    return await _answer(ctx, request, partial(collect, dry_run=bool(body and body.dry_run)))


@router.get("/usage", response_model=UsageReport, responses=STREAMS)
@administers
async def store_usage(ctx: Ctx, request: Request) -> BaseModel | Response:
    """Sandboxes in order of what deleting them would free."""
    return await _answer(ctx, request, usage)


async def _answer(ctx: Context, request: Request, work: Work) -> BaseModel | Response:
    if NDJSON in request.headers.get("accept", ""):
        return ndjson(_events(ctx, work))
    return await ctx.maintain(work, lambda progress: None)


async def _events(ctx: Context, work: Work) -> AsyncGenerator[BaseModel, None]:
    latest = [Progress(step="Starting", done=0, total=0)]
    task = asyncio.create_task(ctx.maintain(work, lambda progress: latest.__setitem__(0, progress)))
    try:
        while not task.done():
            yield latest[0]
            await asyncio.wait([task], timeout=PROGRESS_SECONDS)
        yield task.result()
    finally:
        task.cancel()
