"""The daemon's health check and metrics."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..db import census, index
from ..db.tables import now
from ..errors import UnavailableError
from ..lifecycle import Context
from ..lifecycle.background.autosave import late_sandboxes
from ..lifecycle.background.paused import memory_budget, paused_sessions
from ..models import ApiState

TIMEOUT = 3  # Prometheus waits for ten seconds


async def check_health(ctx: Context) -> None:
    """Raise the reason why sandboxes cannot be created now, if there is one."""
    ctx.check_ready()
    await ctx.runtime.ping()
    await ctx.ping_store()
    await ctx.db(index.installation)


async def metrics_text(ctx: Context) -> bytes:
    """Return all metrics in Prometheus's text format, without the database's counts if it is down."""
    counts = None
    if not ctx.not_ready:
        with suppress(UnavailableError, TimeoutError):
            counts = await asyncio.wait_for(ctx.db(census.take), TIMEOUT)
    return generate_latest(REGISTRY) + generate_latest(_Gauges(ctx, counts))


@dataclass
class _Gauges(Collector):
    ctx: Context
    counts: census.Census | None

    def collect(self) -> Iterator[Metric]:
        ctx, counts = self.ctx, self.counts
        yield _gauge("ready", "Whether the daemon has finished starting.", not ctx.not_ready)
        yield _gauge("max_running", "The cap on this daemon's running sandboxes.", ctx.config.max_running)
        yield _gauge("pool_containers", "Warm containers, waiting or starting.", len(ctx.pool.containers))
        if not ctx.not_ready:
            held = sum(pause.memory_bytes for _, pause in paused_sessions(ctx))
            yield _gauge("paused_bytes", "The memory that this daemon's paused sandboxes hold.", held)
            yield _gauge("max_paused_bytes", "The budget for that memory.", memory_budget(ctx))
            late = late_sandboxes(ctx).values()
            yield _gauge("late_snapshots", "Sandboxes whose automatic snapshot is overdue.", len(late))
            yield _gauge("snapshot_lag_seconds", "The longest delay among those.", max(late, default=0))
            yield _gauge("database_up", "Whether the database answered this scrape.", bool(counts))
        if not counts:
            return
        paused = counts.states.get("paused", 0)
        states = GaugeMetricFamily("sandboxd_sandboxes", "Sandboxes.", labels=["state"])
        for state in get_args(ApiState):
            states.add_metric([state], counts.states.get(state, 0) + (paused if state == "running" else 0))
        yield states
        yield _gauge("paused_sandboxes", "Running sandboxes that are paused.", paused)
        age = max(0, (now() - counts.unsaved_since).total_seconds()) if counts.unsaved_since else 0
        yield _gauge("unsaved_sandboxes", "Sandboxes whose last attempt to save failed.", counts.unsaved)
        yield _gauge("unsaved_seconds", "The longest time since such a sandbox was last saved.", age)
        yield _gauge("failing_services", "Services that keep crashing.", counts.failing_services)
        yield _gauge("failing_webhooks", "Webhooks whose last delivery failed.", counts.failing_webhooks)
        yield _gauge("kept_containers", "Stopped containers that are kept for a quick wake.", counts.kept)
        yield _gauge("store_bytes", "The size of the store's packs.", counts.stored_bytes)


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"sandboxd_{name}", description, value)
