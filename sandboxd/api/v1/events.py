"""Routes for events and webhooks."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ...errors import InvalidRequestError
from ...models import Event, EventId, EventType, Name, Page, WebhookInfo, WebhookRequest
from ...service import events
from ..middleware.permissions import administers, filters
from ..schema import streams
from ..streaming import ndjson
from .parameters import ApiCaller, Limit
from .strict_route import StrictRoute

router = APIRouter(tags=["events"], route_class=StrictRoute)


@router.get("/events", response_model=Page[Event], responses=streams(Event))
@filters
async def list_events(
    caller: ApiCaller,
    type: Annotated[list[EventType], Query(default_factory=list, description="Repeat it for several types.")],
    sandbox: Name | None = None,
    after: Annotated[EventId | None, Query(description="Leave out this event and all before it.")] = None,
    follow: Annotated[
        bool, Query(description="Send NDJSON, oldest first, and go on with new events.")
    ] = False,
    newest_first: bool = False,
    cursor: Annotated[EventId | None, Query(description="The `next_cursor` of the previous page.")] = None,
    limit: Limit = 100,
) -> Page[Event] | Response:
    """List the events of the sandboxes that the token covers, oldest first."""
    if follow and newest_first:
        raise InvalidRequestError(
            "invalid_request", "`follow` sends the oldest first. Leave out `newest_first`."
        )
    if follow:
        return ndjson(events.follow(caller, sandbox, type, cursor or after))
    return await events.search(caller, sandbox, type, after, cursor, limit, newest_first=newest_first)


@router.get("/webhooks")
@administers
async def list_webhooks(caller: ApiCaller) -> Page[WebhookInfo]:
    """List all webhooks, newest first."""
    return await events.list_webhooks(caller)


@router.put("/webhooks/{name}", responses={201: {"model": WebhookInfo, "description": "Created"}})
@administers
async def put_webhook(caller: ApiCaller, name: Name, body: WebhookRequest, response: Response) -> WebhookInfo:
    """Have events delivered to a URL from now on. Only the reply that creates a webhook has its secret."""
    info = await events.put_webhook(caller, name, body)
    response.status_code = 201 if info.secret else 200
    return info


@router.get("/webhooks/{name}")
@administers
async def read_webhook(caller: ApiCaller, name: Name) -> WebhookInfo:
    """Show a webhook, with how many events wait for it and why."""
    return await events.get_webhook(caller, name)


@router.delete("/webhooks/{name}", status_code=204)
@administers
async def delete_webhook(caller: ApiCaller, name: Name) -> None:
    """Delete a webhook. The events that wait for it are not delivered."""
    await events.delete_webhook(caller, name)
