"""Creates and identifies the anthropic SDK's clients."""

import anthropic
import httpx2

from ..errors import AgentError

ModelClient = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex


def default_client() -> anthropic.AsyncAnthropic:
    """Create the SDK's default client, and check its key now instead of at the first request."""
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


def provider_of(client: ModelClient) -> str:
    """Return the client's provider, under the name that the price table uses."""
    if isinstance(client, anthropic.AsyncAnthropicBedrock):
        return "aws"
    return "google" if isinstance(client, anthropic.AsyncAnthropicVertex) else "anthropic"
