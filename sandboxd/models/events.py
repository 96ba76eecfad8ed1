"""Models for events, and for the webhooks that they are delivered to."""

from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from .base import Open, Reply, Request, matching
from .destinations import host_name

EventType = Literal[
    "sandbox.created",
    "sandbox.started",
    "sandbox.paused",
    "sandbox.resumed",
    "sandbox.stopped",
    "sandbox.lost",
    "sandbox.upgraded",
    "sandbox.deleted",
    "snapshot.created",
    "snapshot.failed",
    "service.failing",
    "command.finished",
]
EventId = Annotated[str, matching(r"[0-9]{1,18}", "the `id` of an event")]


class Event(Reply):
    """Something that happened to a sandbox."""

    id: str
    """Later events have greater ids."""
    type: Open[EventType]
    sandbox: str
    """The sandbox's name."""
    sandbox_id: str
    at: datetime
    data: dict[str, Any]
    """The details, which depend on the type."""


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be like https://hooks.example.com/path")
    if "@" in parts.netloc:
        raise ValueError("must have no user or password. Check each delivery's signature instead")
    host_name(parts.hostname)
    return url


_URL_TEXT = matching(r"[!-~]{1,2048}", "a URL of at most 2,048 ASCII characters, without spaces")


class WebhookRequest(Request):
    """Creates or changes a webhook."""

    url: Annotated[str, _URL_TEXT, AfterValidator(_check_url)]
    """Where each event is sent, in a POST request."""
    types: Annotated[list[EventType], Field(max_length=100)] = []
    """The types of events to send. Empty for all."""


class WebhookInfo(Reply):
    """An address that events are delivered to."""

    name: str
    url: str
    types: list[str]
    created_at: datetime
    pending: int
    """How many events wait to be delivered."""
    last_error: str | None
    """Why the last delivery failed. Null if it succeeded."""
    secret: str | None = Field(default=None, repr=False, exclude_if=lambda secret: secret is None)
    """The key that signs deliveries. It is present only in the reply that created the webhook."""
