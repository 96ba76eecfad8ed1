"""The Prometheus metrics that are updated as events happen. `api.metrics` has those that are read on demand.

Every label takes its values from a fixed set, so callers cannot create an unlimited number of series.
"""

from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from .models import Origin

# The buckets range from a warm command's time to a first snapshot's, or a command's default timeout.
BUCKETS = (0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300)

disable_created_metrics()  # type: ignore[no-untyped-call]

REQUESTS = Counter("sandboxd_requests_total", "Requests that were answered.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "sandboxd_request_duration_seconds", "Time until the answer began.", ["method", "route"], buckets=BUCKETS
)
IN_FLIGHT = Gauge("sandboxd_requests_in_flight", "Open requests, streams and WebSockets.")
WAKES = Counter("sandboxd_wakes_total", "Sessions that began.", ["origin"])
PAUSES = Counter("sandboxd_pauses_total", "Times that a sandbox was paused.")
RESUMES = Counter("sandboxd_resumes_total", "Times that a use resumed a paused sandbox.")
LOST_SESSIONS = Counter("sandboxd_sessions_lost_total", "Sessions whose container was removed unsaved.")
SNAPSHOTS = Counter("sandboxd_snapshots_total", "Snapshots that were written to the store.", ["reason"])
SNAPSHOT_FAILURES = Counter("sandboxd_snapshot_failures_total", "Failed attempts to save a running sandbox.")

for _origin in get_args(Origin):  # start each series at 0, or a rate would miss its first wake
    WAKES.labels(_origin)
