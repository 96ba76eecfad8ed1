"""Listing and following events, and managing the webhooks that they are delivered to."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from ..db import events, webhooks
from ..db.database import Transaction
from ..db.tables import WebhookRow
from ..errors import PermissionDeniedError
from ..lifecycle import Context
from ..models import Event, EventType, Page, WebhookInfo, WebhookRequest
from ..network.policy import Refused
from ..network.webhooks import Receiver, secret_of
from .caller import Caller
from .paging import first_page

BATCH = 500
NO_BOUND = 2**63 - 1


async def search(
    caller: Caller,
    sandbox: str | None,
    types: list[EventType],
    after: str | None,
    cursor: str | None,
    limit: int,
    *,
    newest_first: bool,
) -> Page[Event]:
    ctx, wanted = _filter(caller, sandbox, types)
    low, high = int(after or 0), NO_BOUND
    if cursor:
        low, high = (low, int(cursor)) if newest_first else (int(cursor), high)
    rows = await ctx.db(events.between, wanted, low, high, limit + 1, newest_first=newest_first)
    return first_page(map(events.describe, rows), lambda event: event.id, limit)


async def follow(
    caller: Caller, sandbox: str | None, types: list[EventType], after: str | None
) -> AsyncGenerator[Event | None, None]:
    """Yield None once the call is accepted, then the stored events after `after`, and then each new one."""
    (ctx, wanted), position = _filter(caller, sandbox, types), int(after or 0)
    yield None
    while True:
        rows, position = await ctx.db(events.after, wanted, position, BATCH)
        for row in rows:
            yield events.describe(row)
        while len(rows) < BATCH:
            ctx.check_ready()  # so that a shutdown ends the stream with its reason
            with suppress(TimeoutError):
                await asyncio.wait_for(ctx.events.wait_past(position), 1)
                break


async def put_webhook(caller: Caller, name: str, request: WebhookRequest) -> WebhookInfo:
    """Create or change a webhook. The result has its `secret` only if it is new."""
    ctx = caller.authorize_operator()
    try:
        await Receiver(ctx.gateway, request.url).check_address()
    except Refused as error:
        raise PermissionDeniedError("address_not_allowed", f"No webhook may lead there: {error}.") from None
    row, is_new = await ctx.db(webhooks.put, name, request.url, list(dict.fromkeys(request.types)))
    ctx.webhooks_changed.set()
    info = await ctx.db(_describe, row)
    return info.model_copy(update={"secret": secret_of(ctx.gateway, row.id)}) if is_new else info


async def get_webhook(caller: Caller, name: str) -> WebhookInfo:
    return await caller.authorize_operator().db(lambda db: _describe(db, webhooks.get(db, name)))


async def list_webhooks(caller: Caller) -> Page[WebhookInfo]:
    items = await caller.authorize_operator().db(
        lambda db: [_describe(db, row) for row in webhooks.everything(db)]
    )
    return Page(items=items, next_cursor=None)


async def delete_webhook(caller: Caller, name: str) -> None:
    ctx = caller.authorize_operator()
    await ctx.db(webhooks.drop, name)
    ctx.webhooks_changed.set()


def _filter(caller: Caller, sandbox: str | None, types: list[EventType]) -> tuple[Context, events.Filter]:
    ctx, patterns = caller.authorize_search()
    return ctx, events.Filter(sorted(set(types)), sandbox, patterns, caller.grant.id)


def _describe(db: Transaction, row: WebhookRow) -> WebhookInfo:
    pending = events.count_after(db, events.Filter(row.types), row.delivered)
    return WebhookInfo.model_validate(vars(row) | {"pending": pending, "last_error": row.last_error})
