"""Delivering events to webhooks, in order and at least once.

Each webhook has a task and a position in the events of its own, so a dead receiver delays nothing else. The
position moves only after a delivery. Among several daemons, the leader delivers.
"""

import asyncio
import logging
import time
from contextlib import suppress

from ...db import events, webhooks
from ...db.tables import WebhookRow
from ...errors import UnavailableError
from ...network.dialer import Unreachable
from ...network.policy import Refused
from ...network.webhooks import Receiver
from ...tasks import wait_at_most
from ..context import Context

log = logging.getLogger(__name__)

BATCH = 100
FIRST_DELAY, LONGEST_DELAY = 1, 300
RECHECK_SECONDS = 2  # how soon another daemon's changes to webhooks are seen
SAVE_SECONDS = 60  # how often a position is saved that has only passed unwanted events


async def deliver_forever(ctx: Context) -> None:
    """Keep one task running for each webhook. A change of its address or types starts a new task."""
    tasks: dict[tuple[str, ...], asyncio.Task[None]] = {}
    while True:
        ctx.webhooks_changed.clear()
        recheck = ctx.daemons.has_peers
        try:
            rows = await ctx.db(webhooks.everything)
            wanted = {(row.id, row.url, *row.types): row for row in rows}
            wanted = wanted if wanted and await ctx.daemons.is_leader() else {}
        except UnavailableError:
            recheck = True
        else:
            for key in tasks.keys() - wanted.keys():
                tasks.pop(key).cancel()
            for key in wanted.keys() - tasks.keys():
                action = f"deliver to the webhook {wanted[key].name}"
                tasks[key] = ctx.tasks.background(action, _Delivery(ctx, wanted[key]).run_forever())
        await wait_at_most(ctx.webhooks_changed, RECHECK_SECONDS if recheck else None)


class _Delivery:
    def __init__(self, ctx: Context, webhook: WebhookRow) -> None:
        self._ctx, self._webhook = ctx, webhook
        self._receiver = Receiver(ctx.gateway, webhook.url)
        self._position, self._delay = webhook.delivered, FIRST_DELAY
        self._saved_at = time.monotonic()

    async def run_forever(self) -> None:
        while True:
            try:
                await self._ctx.events.wait_past(self._position)
                await self._deliver_batch()
            except UnavailableError:
                await asyncio.sleep(RECHECK_SECONDS)
            except (Refused, Unreachable) as error:
                await self._back_off(str(error))
            except Exception:
                log.exception("Could not deliver to the webhook %s", self._webhook.name)
                await self._back_off("sandboxd failed unexpectedly, and its log has the cause")

    async def _back_off(self, cause: str) -> None:
        if self._delay == FIRST_DELAY:
            log.warning("Deliveries to the webhook %s fail, and are retried: %s.", self._webhook.name, cause)
        with suppress(UnavailableError):
            await self._ctx.db(
                webhooks.record_failure, self._webhook.id, f"The last delivery failed: {cause}."
            )
        await asyncio.sleep(self._delay)
        self._delay = min(2 * self._delay, LONGEST_DELAY)

    async def _deliver_batch(self) -> None:
        ctx, webhook = self._ctx, self._webhook
        found, end = await ctx.db(events.after, events.Filter(webhook.types), self._position, BATCH)
        try:
            for row in found:
                body = events.describe(row).model_dump_json().encode()
                await self._receiver.post(webhook.id, f"evt_{row.id}", body)
                self._delay = FIRST_DELAY
                await self._save(row.id)
        finally:
            await self._receiver.close()
        self._position = end
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            await self._save(end)

    async def _save(self, position: int) -> None:
        self._position, self._saved_at = position, time.monotonic()
        await self._ctx.db(webhooks.advance, self._webhook.id, position)
