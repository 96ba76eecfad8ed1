"""The client's methods for events and webhooks. Those for webhooks need the daemon's own token."""

from __future__ import annotations

from collections.abc import Sequence

from ... import models
from ...names import check_name
from ..events import followed_events
from ..methods import call, json_request, no_content, page_items, paged, parse_as, streamed
from ..transport import Call, Request, Stream


class EventMethods:
    @paged
    def events(
        self,
        *,
        sandbox: str | None = None,
        types: Sequence[str] = (),
        after: str | None = None,
        newest_first: bool = False,
    ) -> Call[models.Page[models.Event]]:
        """Iterate over the stored events, oldest first. `after` is the id of the last one to leave out."""
        params = {"sandbox": sandbox, "type": types, "after": after, "newest_first": newest_first}
        return Call(Request("GET", "/events", params), parse_as(models.Page[models.Event]))

    @streamed
    def follow_events(
        self, *, sandbox: str | None = None, types: Sequence[str] = (), after: str | None = None
    ) -> Stream[models.Event]:
        """Iterate over the stored events, and then over each new one, for ever.

        If the daemon restarts within a minute, no event is missed or repeated.
        """
        params = {"sandbox": sandbox, "type": types, "after": after, "follow": True}
        return followed_events(Request("GET", "/events", params, survives_restart_once_sent=True))

    @call
    def put_webhook(self, name: str, url: str, *, types: Sequence[str] = ()) -> Call[models.WebhookInfo]:
        """Have events of these types, or of all, sent to a URL. Only a new webhook has its `secret`."""
        request = json_request("PUT", _path(name), {"url": url, "types": types}, idempotent=False)
        return Call(request, parse_as(models.WebhookInfo))

    @call
    def webhooks(self) -> Call[list[models.WebhookInfo]]:
        """Return all webhooks, newest first."""
        return Call(Request("GET", "/webhooks"), page_items(models.Page[models.WebhookInfo]))

    @call
    def webhook(self, name: str) -> Call[models.WebhookInfo]:
        """Return a webhook, with how many events wait for it and why."""
        return Call(Request("GET", _path(name)), parse_as(models.WebhookInfo))

    @call
    def delete_webhook(self, name: str) -> Call[None]:
        """Delete a webhook. The events that wait for it are not delivered."""
        return Call(Request("DELETE", _path(name), idempotent=False), no_content)


def _path(name: str) -> str:
    return "/webhooks/" + check_name(name, "webhook's name")
