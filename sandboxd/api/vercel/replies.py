"""Describing sandboxes, sessions and snapshots as Vercel does. Times are milliseconds.

JavaScript's SDK refuses a null in an optional field, so such fields are left out.
"""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from starlette.responses import Response

from ...models import SnapshotInfo
from ...models.base import YEAR
from ...service.sessions import SessionView
from ..translation.calls import json_reply
from ..translation.options import from_labels
from .policies import describe_policy
from .settings import FOR_EVER, is_persistent, snapshot_expiration

REGION = "local"
STATUSES = {"starting": "pending"}  # the others have the same name

Json = dict[str, Any]


def milliseconds(time: datetime | None) -> int | None:
    return int(time.timestamp() * 1000) if time else None


def describe_sandbox(view: SessionView) -> Json:
    """Describe the sandbox of a view of its latest session."""
    info, retention = view.sandbox, view.sandbox.retention
    expiration = 0 if retention.daily >= FOR_EVER else round(retention.daily * 1000)
    return _shared_fields(view) | _given(
        name=info.name,
        status=STATUSES.get(info.state, info.state),
        persistent=is_persistent(info),
        image=info.image,
        timeout=round(info.deadline.seconds * 1000) if info.deadline else None,
        currentSessionId=view.session.id,
        currentSnapshotId=info.snapshot,
        snapshotExpiration=snapshot_expiration(info),
        keepLastSnapshots=retention.count
        and {"count": retention.count, "expiration": expiration, "deleteEvicted": True},
        tags=from_labels(info),
        createdAt=milliseconds(info.created_at),
        updatedAt=milliseconds(max(filter(None, (info.created_at, info.last_used_at, info.saved_at)))),
        statusUpdatedAt=milliseconds(info.last_used_at or info.created_at),
    )


def describe_session(view: SessionView) -> Json:
    info, session = view.sandbox, view.session
    length = timedelta(seconds=info.deadline.seconds if info.deadline else YEAR)
    if view.is_open and info.deadline and info.deadline.at:
        length = info.deadline.at - session.started_at
    return _shared_fields(view) | _given(
        id=session.id,
        sourceSandboxName=info.name,
        status=info.state if view.is_open else "failed" if session.end_reason == "lost" else "stopped",
        timeout=round(length.total_seconds() * 1000),
        **dict.fromkeys(("requestedAt", "createdAt", "startedAt"), milliseconds(session.started_at)),
        updatedAt=milliseconds(session.ended_at or session.started_at),
        stoppedAt=milliseconds(session.ended_at),
    )


def describe_routes(view: SessionView) -> list[Json]:
    return [
        {"url": preview.url, "subdomain": f"{preview.port}-{view.sandbox.id}", "port": preview.port}
        for preview in view.public_ports
    ]


def describe_snapshot(info: SnapshotInfo, session_id: str | None) -> Json:
    return _given(
        id=info.id,
        sourceSessionId=session_id or info.sandbox_id,
        region=REGION,
        status="created",
        sizeBytes=info.size_bytes,
        creationMethod="manual" if info.reason == "manual" else "automatic",
        parentId=info.parent,
        **dict.fromkeys(("createdAt", "updatedAt"), milliseconds(info.created_at)),
        expiresAt=milliseconds(info.expires_at),
    )


def sandbox_reply(view: SessionView, **more: object) -> Response:
    parts = {
        "sandbox": describe_sandbox(view),
        "session": describe_session(view),
        "routes": describe_routes(view),
    }
    return json_reply(parts | more)


def page_reply(key: str, items: Sequence[Json], next_cursor: str | None) -> Response:
    return json_reply({key: items, "pagination": {"count": len(items), "next": next_cursor}})


def _shared_fields(view: SessionView) -> Json:
    info = view.sandbox
    sizes = {"vcpus": math.ceil(info.cpus), "memory": info.memory_mb}
    return sizes | {"region": REGION, "cwd": view.cwd, "networkPolicy": describe_policy(info)}


def _given(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
