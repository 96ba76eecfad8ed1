"""Counts of what the database holds, for the metrics."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from .database import Transaction
from .sandboxes import LIVE
from .tables import PackRow, SandboxRow, WebhookRow


class Census(NamedTuple):
    states: dict[str, int]
    kept: int
    unsaved: int
    unsaved_since: datetime | None
    stored_bytes: int
    failing_services: int
    failing_webhooks: int


def take(db: Transaction) -> Census:
    states = db.execute(select(SandboxRow.state, func.count()).where(LIVE).group_by(SandboxRow.state))
    kept = select(func.count()).where(LIVE, SandboxRow.container_state == "clean")
    unsaved_rows = select(func.count(), func.min(SandboxRow.unsaved_since)).where(LIVE)
    unsaved, since = db.execute(unsaved_rows.where(SandboxRow.save_error.is_not(None))).one()
    failing = db.scalars(select(SandboxRow.failing_services).where(SandboxRow.session_id.is_not(None)))
    return Census(
        states={state: count for state, count in states},  # noqa: C416
        kept=db.scalar(kept) or 0,
        unsaved=unsaved,
        unsaved_since=since,
        stored_bytes=int(db.scalar(select(func.sum(PackRow.size))) or 0),
        failing_services=sum(map(len, failing)),
        failing_webhooks=db.scalar(select(func.count(WebhookRow.last_error))) or 0,
    )
