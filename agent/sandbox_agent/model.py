"""Getting one whole reply from the model."""

import asyncio
import random
from dataclasses import asdict

import anthropic
import httpx2
from anthropic.lib.streaming import AsyncMessageStream, AsyncMessageStreamManager, ParsedMessageStreamEvent
from anthropic.types import Message, TextBlockParam

from .conversation import Conversation
from .errors import AgentError, Stop
from .events import Emit, Retry, Text, Thinking
from .results import Usage

ModelClient = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex

RETRY_DELAYS = (0.25, 1, 2, 4)
TRANSIENT = ("overloaded_error", "api_error", "timeout_error", "rate_limit_error", None)


def default_client() -> anthropic.AsyncAnthropic:
    """The SDK's own, checked now rather than at the first request."""
    try:
        client = anthropic.AsyncAnthropic()
    except anthropic.AnthropicError as error:
        raise AgentError(f"Cannot set up the Anthropic client: {error}") from error
    except httpx2.InvalidURL as error:
        raise AgentError(f"ANTHROPIC_BASE_URL is not a URL: {error}") from error
    key = client.api_key or client.auth_token or ""
    headers = {name.lower() for name, value in client.default_headers.items() if value != "Bearer "}
    if not (key or client.credentials or headers & {"authorization", "x-api-key"}):
        raise AgentError("No key for the model. Set ANTHROPIC_API_KEY.")
    if not (key.isascii() and key.isprintable() and key == key.strip()):
        raise AgentError("The model's key has stray characters. Check ANTHROPIC_API_KEY.")
    return client


class _BrokenOff(Exception):
    pass


class Model:
    """The model, for the length of one run."""

    def __init__(self, client: ModelClient, name: str, max_tokens: int, emit: Emit) -> None:
        self._client = client
        self._name = name
        self._max_tokens = max_tokens
        self._emit = emit
        self.usage = Usage()

    async def reply(self, conversation: Conversation) -> Message:
        """The SDK retries a request that fails. A stream that fails after its 200 is retried here."""
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                async with self._request(conversation) as stream:
                    return await self._read(stream)
            except _BrokenOff as error:
                if (delay := next(delays, None)) is None:
                    raise Stop("model_error", f"The model's reply kept breaking off: {error}.") from error
                self._emit(Retry(str(error)))
                await asyncio.sleep(delay * random.uniform(0.75, 1))
            except anthropic.AnthropicError as error:
                raise Stop("model_error", self._explain(error)) from error

    def _request(self, conversation: Conversation) -> AsyncMessageStreamManager[None]:
        system: TextBlockParam = {
            "type": "text",
            "text": conversation.instructions,
            "cache_control": {"type": "ephemeral"},  # shared by all conversations
        }
        return self._client.messages.stream(
            model=self._name,
            max_tokens=self._max_tokens,
            system=[system],
            tools=conversation.tools or anthropic.omit,
            messages=conversation.messages,
            thinking={"type": "adaptive", "display": "summarized"},  # or all is quiet between calls
            cache_control={"type": "ephemeral"},  # follows the end of the history
        )

    async def _read(self, stream: AsyncMessageStream[None]) -> Message:
        reply = None
        try:
            while event := await _next(stream):
                if event.type == "message_start":
                    reply = stream.current_message_snapshot  # the SDK fills it in place
                elif event.type == "text":
                    self._emit(Text(event.text))
                elif event.type == "thinking":
                    self._emit(Thinking(event.thinking))
        finally:
            if reply:  # a reply that breaks off has used tokens too
                spent = asdict(self.usage).items()
                self.usage = Usage(**{kind: n + (getattr(reply.usage, kind, 0) or 0) for kind, n in spent})
        if not reply or reply.stop_reason is None:
            raise _BrokenOff("the stream ended early")
        return reply

    def _explain(self, error: anthropic.AnthropicError) -> str:
        if isinstance(error, anthropic.APIConnectionError):
            url = self._client.base_url.copy_with(userinfo=b"")
            return f"Cannot reach the model at {url}. Check the network, and ANTHROPIC_BASE_URL."
        if isinstance(error, anthropic.APIStatusError):
            advice = " Check ANTHROPIC_API_KEY." if error.status_code == 401 else ""
            said = str(error.api_message or error.message)[:1000].rstrip(".")
            return f"The model's API answered {error.type or error.status_code}: {said}.{advice}"
        return f"The request to the model failed: {error}"


async def _next(stream: AsyncMessageStream[None]) -> "ParsedMessageStreamEvent[None] | None":
    try:
        return await anext(stream, None)
    except anthropic.APIStatusError as error:  # its status is the stream's 200, so only the type tells
        if error.type not in TRANSIENT or (error.error_code or "").endswith("spend_limit_reached"):
            raise
        raise _BrokenOff(error.type or "an error in the stream") from error
    except anthropic.APIConnectionError as error:
        raise _BrokenOff("the connection was lost") from error
    except ValueError as error:
        raise _BrokenOff("it was not valid JSON") from error
