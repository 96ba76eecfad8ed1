"""Streams one complete reply from the model, retrying after transient failures."""

import asyncio
import random
import re
import time
from typing import Any, Final

import anthropic
from anthropic.lib.streaming import AsyncMessageStream, ParsedMessageStreamEvent
from anthropic.types import Message, WebSearchToolResultBlock
from pydantic import RootModel

from ..errors import NoPriceError, Stop
from ..events import Emit, Retry, Search, Text, Thinking, UsageUpdate
from ..limits import Budget
from ..results import Source, Usage
from .clients import ModelClient
from .prices import Prices

FIRST_DELAY, MAX_DELAY = 0.25, 30
GIVE_UP_AFTER = 15 * 60
FIRST_CONTACT_ATTEMPTS = 2  # a server that has never answered is more likely a wrong address than an outage
TRANSIENT_ERRORS = ("overloaded_error", "api_error", "timeout_error", "rate_limit_error", None)
BAD_REPLY_ATTEMPTS = 3
# How Anthropic, Bedrock and llama.cpp say that a request does not fit.
TOO_LONG = re.compile(
    "(prompt|input) is too long|request_too_large|exceeds? .*context (size|limit)", re.IGNORECASE
)
SEARCH_RESULT: Final = "web_search_tool_result"


class _BrokenStreamError(Exception):
    """The stream ended or became unreadable before the reply was complete."""


class _BadReplyError(_BrokenStreamError):
    """The reply is complete, but must be discarded. Each attempt is paid for, so there are only a few."""


class InvalidThinking(Stop):
    """The API has refused a thinking block's signature."""


class Model:
    """The model's API, as one run and its subagents use it. Every request is charged to their budget."""

    def __init__(self, client: ModelClient, prices: Prices, budget: Budget) -> None:
        self._client = client
        self._prices = prices
        self._budget = budget
        self._answered = False

    @property
    def provider(self) -> str:
        return self._prices.provider

    def check_price(self, name: str) -> None:
        """Raise NoPriceError if there is a cost limit and the model's price is unknown."""
        if self._budget.limits.max_cost and not self._prices.knows(name):
            raise NoPriceError(name)

    async def reply(self, request: dict[str, Any], emit: Emit) -> tuple[Message, Usage]:
        """Send a request, emit the reply as it streams, and return it. Raises Stop if no retry can help.

        The SDK itself tries a request three times, and never retries a stream that has begun. All further
        retries are made here.
        """
        started_at, attempts = time.monotonic(), 0
        # Bypass the SDK's item-by-item copy of plain data, which would dominate the time of a long thread.
        request = request | {"extra_body": {"messages": RootModel.model_construct(request["messages"])}}
        while True:
            try:
                async with self._client.messages.stream(**request) as stream:
                    self._answered = True
                    return await self._read(request["model"], stream, emit)
            except (_BrokenStreamError, anthropic.AnthropicError) as error:
                attempts += 1
                reason = self._describe_error(error)
                if not self._is_retryable(error, attempts) or time.monotonic() - started_at > GIVE_UP_AFTER:
                    raise _stop_for(reason) from error
                self._budget.check_cost()
                emit(Retry(reason))
                delay = min(MAX_DELAY, FIRST_DELAY * 2 ** min(attempts - 1, 10)) * random.uniform(0.75, 1)
                await asyncio.sleep(max(delay, _retry_after(error)))

    async def _read(self, name: str, stream: AsyncMessageStream[Any], emit: Emit) -> tuple[Message, Usage]:
        reply = None
        try:
            while event := await _next_event(stream):
                if event.type == "message_start":
                    reply = stream.current_message_snapshot  # the SDK fills it in place
                elif event.type == "text":
                    emit(Text(event.text))
                elif event.type == "thinking":
                    emit(Thinking(event.thinking))
                elif event.type == "content_block_stop" and event.content_block.type == SEARCH_RESULT:
                    emit(_search_event(event.content_block, stream.current_message_snapshot))
        finally:
            if reply:  # a reply that breaks off has used tokens too
                self._budget.spend(usage := self._prices.usage_of(name, reply))
                emit(UsageUpdate(usage, self._budget.usage))
        if not reply or reply.stop_reason is None:
            raise _BrokenStreamError("the stream ended early")
        if str(reply.stop_reason) == "schema_enforcement_failed":
            raise _BadReplyError("the API could not hold the reply to its schema")
        return reply, usage

    def _is_retryable(self, error: Exception, attempts: int) -> bool:
        if isinstance(error, anthropic.APIConnectionError):
            return self._answered or attempts < FIRST_CONTACT_ATTEMPTS
        if isinstance(error, anthropic.APIStatusError):
            if (error.error_code or "").endswith("spend_limit_reached"):
                return False
            if error.status_code == 200:  # an error inside a stream, so only its type tells
                return error.type in TRANSIENT_ERRORS
            refused = error.response.headers.get("x-should-retry") == "false"
            return not refused and (error.status_code in (408, 409, 429) or error.status_code >= 500)
        if isinstance(error, _BadReplyError):
            return attempts < BAD_REPLY_ATTEMPTS
        return isinstance(error, _BrokenStreamError)

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, anthropic.APIConnectionError):
            url = self._client.base_url.copy_with(userinfo=b"")
            return f"Cannot reach the model at {url}. Check the network, and ANTHROPIC_BASE_URL."
        if isinstance(error, anthropic.APIStatusError):
            advice = " Check ANTHROPIC_API_KEY." if error.status_code == 401 else ""
            message = str(error.api_message or error.message)[:1000].rstrip(".")
            return f"The model's API answered {error.type or error.status_code}: {message}.{advice}"
        return f"The request to the model failed: {error}."


def _stop_for(reason: str) -> Stop:
    if "signature" in reason and "thinking" in reason:
        return InvalidThinking("model_error", reason)
    return Stop("context_window" if TOO_LONG.search(reason) else "model_error", reason)


async def _next_event(stream: AsyncMessageStream[Any]) -> "ParsedMessageStreamEvent[Any] | None":
    try:
        return await anext(stream, None)
    except anthropic.APIConnectionError as error:
        raise _BrokenStreamError("the connection was lost") from error
    except ValueError as error:
        raise _BrokenStreamError("the reply was not valid JSON") from error


def _retry_after(error: Exception) -> float:
    if not isinstance(error, anthropic.APIStatusError):
        return 0
    header = error.response.headers.get("retry-after", "")
    return float(header) if header.isdecimal() else 0


def _search_event(result: WebSearchToolResultBlock, reply: Message) -> Search:
    uses = {block.id: block.input for block in reply.content if block.type == "server_tool_use"}
    query = str(uses.get(result.tool_use_id, {}).get("query", ""))
    if isinstance(result.content, list):
        return Search(query, tuple(Source(page.url, page.title) for page in result.content), None)
    return Search(query, (), result.content.error_code)
