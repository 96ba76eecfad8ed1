"""Routes for maintaining the store. With `Accept: application/x-ndjson`, progress precedes the result."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from ...models import CollectionReport, CollectionRequest, Progress, UsageReport, VerificationReport
from ...service import admin
from ..middleware.permissions import administers
from ..schema import streams
from ..streaming import accepts_ndjson, ndjson
from .parameters import ApiCaller
from .strict_route import StrictRoute

router = APIRouter(prefix="/store", tags=["store"], route_class=StrictRoute)

PROGRESS_SECONDS = 0.2

Job = Callable[[Callable[[Progress], None]], Coroutine[Any, Any, BaseModel]]


@router.post("/verify", response_model=VerificationReport, responses=streams(Progress, VerificationReport))
@administers
async def verify_store(caller: ApiCaller, request: Request) -> BaseModel | Response:
    """Read every object in the store, and list those that are missing or damaged, with their snapshots."""
    return await _respond(request, partial(admin.verify_store, caller))


@router.post("/gc", response_model=CollectionReport, responses=streams(Progress, CollectionReport))
@administers
async def collect_garbage(
    caller: ApiCaller, request: Request, body: CollectionRequest | None = None
) -> BaseModel | Response:
    """Delete expired snapshots, and the data that no snapshot needs."""
    dry_run = bool(body and body.dry_run)
    return await _respond(request, partial(admin.collect_garbage, caller, dry_run=dry_run))


@router.get("/usage", response_model=UsageReport, responses=streams(Progress, UsageReport))
@administers
async def store_usage(caller: ApiCaller, request: Request) -> BaseModel | Response:
    """Show the store's size, and list sandboxes by how much space deleting them would free."""
    return await _respond(request, partial(admin.store_usage, caller))


async def _respond(request: Request, job: Job) -> BaseModel | Response:
    if accepts_ndjson(request):
        return ndjson(_events(job))
    return await job(lambda progress: None)


async def _events(job: Job) -> AsyncGenerator[BaseModel, None]:
    latest = Progress(step="Starting", done=0, total=0)

    def report(progress: Progress) -> None:
        nonlocal latest
        latest = progress

    task = asyncio.create_task(job(report))
    try:
        while not task.done():
            yield latest
            await asyncio.wait([task], timeout=PROGRESS_SECONDS)
        yield task.result()
    finally:
        task.cancel()
