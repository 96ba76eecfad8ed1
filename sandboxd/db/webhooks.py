"""Queries on webhooks."""

import secrets

from sqlalchemy import delete, exc, select, update

from ..errors import ConflictError, NotFoundError
from . import events
from .database import Transaction
from .tables import WebhookRow

LIMIT = 64


def everything(db: Transaction) -> list[WebhookRow]:
    return list(db.scalars(select(WebhookRow).order_by(WebhookRow.created_at.desc())))


def get(db: Transaction, name: str) -> WebhookRow:
    if row := db.scalar(select(WebhookRow).filter_by(name=name)):
        return row
    raise NotFoundError("webhook_not_found", f"There is no webhook named {name!r}.")


def put(db: Transaction, name: str, url: str, types: list[str]) -> tuple[WebhookRow, bool]:
    """Change a webhook, or add one that gets the events from now on. Also returns whether it is new."""
    change = update(WebhookRow).filter_by(name=name).values(url=url, types=types)
    if row := db.scalar(change.returning(WebhookRow)):
        return row, False
    if len(everything(db)) >= LIMIT:
        raise ConflictError("too_many_webhooks", f"There are {LIMIT} webhooks already. Delete one.")
    row = WebhookRow(id=secrets.token_hex(8), name=name, url=url, types=types, delivered=events.latest_id(db))
    db.add(row)
    try:
        db.flush()
    except exc.IntegrityError as error:
        detail = f"The webhook {name!r} was created by another call at the same time."
        raise ConflictError("concurrent_change", detail) from error
    return row, True


def drop(db: Transaction, name: str) -> None:
    db.execute(delete(WebhookRow).filter_by(id=get(db, name).id))


def advance(db: Transaction, webhook_id: str, position: int) -> None:
    """Record that all events up to a position are delivered."""
    behind = update(WebhookRow).where(WebhookRow.id == webhook_id, WebhookRow.delivered < position)
    db.execute(behind.values(delivered=position, last_error=None))


def record_failure(db: Transaction, webhook_id: str, error: str) -> None:
    db.execute(update(WebhookRow).filter_by(id=webhook_id).values(last_error=error))
