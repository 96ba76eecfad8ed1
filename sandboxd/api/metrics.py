"""`GET /metrics`, for Prometheus."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..db import census
from ..db.tables import now
from ..errors import UnauthorizedError, UnavailableError
from ..lifecycle import Context
from ..models import State
from ..web import BrowserAuth, bearer

TIMEOUT = 3  # Prometheus waits for ten seconds


def add_metrics(app: FastAPI, ctx: Context, door: BrowserAuth) -> None:
    @app.get("/metrics", include_in_schema=False)
    async def read_metrics(request: Request) -> Response:
        _check_token(request, door)
        counts = None
        if not ctx.not_ready:
            with suppress(UnavailableError, TimeoutError):  # the rest matters most when something is away
                counts = await asyncio.wait_for(ctx.db(census.take), TIMEOUT)
        text = generate_latest(REGISTRY) + generate_latest(_Present(ctx, counts))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _check_token(request: Request, door: BrowserAuth) -> None:
    if not door.is_token(bearer(request)):
        detail = (
            "Metrics need the daemon's own token. Send `Authorization: Bearer TOKEN` with SANDBOXD_TOKEN."
        )
        raise UnauthorizedError("unauthorized", detail)


@dataclass
class _Present(Collector):
    ctx: Context
    counts: census.Census | None

    def collect(self) -> Iterator[Metric]:
        ctx, counts = self.ctx, self.counts
        yield _gauge("ready", "Whether the daemon has finished starting.", not ctx.not_ready)
        yield _gauge("max_running", "The cap on this daemon's running sandboxes.", ctx.config.max_running)
        yield _gauge("pool_containers", "Blank containers, waiting or starting.", len(ctx.pool.containers))
        if not ctx.not_ready:
            yield _gauge("database_up", "Whether the database answered this scrape.", bool(counts))
        if not counts:
            return
        states = GaugeMetricFamily("sandboxd_sandboxes", "Sandboxes.", labels=["state"])
        for state in get_args(State):
            states.add_metric([state], counts.states.get(state, 0))
        yield states
        age = max(0, (now() - counts.unsaved_since).total_seconds()) if counts.unsaved_since else 0
        yield _gauge("unsaved_sandboxes", "Sandboxes whose last attempt to save failed.", counts.unsaved)
        yield _gauge("unsaved_seconds", "The longest that one of those has gone without a save.", age)
        yield _gauge("kept_containers", "Stopped containers that are kept for a quick wake.", counts.kept)
        yield _gauge("store_bytes", "The size of the store's packs.", counts.stored_bytes)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"sandboxd_{name}", about, value)
