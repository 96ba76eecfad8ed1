"""Computes the cost of a reply."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

import genai_prices
from anthropic.types import Message

from ..errors import AgentError
from ..results import Usage

PRICE_ALIASES = {"claude-sonnet-5-6": "claude-sonnet-5-5", "claude-opus-5-6": "claude-opus-5-5"}
"""Models that are too new for the price table, with those that cost the same."""


@dataclass(frozen=True)
class Price:
    """A model's prices, in USD per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    """By default a tenth of `input`."""
    cache_write: float | None = None
    """By default 1.25 times `input`."""
    web_search: float = 0.01
    """USD per search."""

    def __post_init__(self) -> None:
        for part in astuple(self):
            if part is not None and not (isinstance(part, int | float) and 0 <= part < math.inf):
                raise AgentError(f"A price must be a number, 0 or more, not {part!r}.")

    def of(self, usage: Usage) -> float:
        """Return the cost of `usage`, in USD."""
        read = self.input / 10 if self.cache_read is None else self.cache_read
        write = self.input * 1.25 if self.cache_write is None else self.cache_write
        tokens = usage.input_tokens * self.input + usage.output_tokens * self.output
        tokens += usage.cache_read_input_tokens * read + usage.cache_creation_input_tokens * write
        return tokens / 1e6 + usage.web_searches * self.web_search


@dataclass(frozen=True)
class Prices:
    """Looks a model's price up in the caller's `overrides`, and then in the table of genai-prices."""

    overrides: Mapping[str, Price]
    provider: str

    def knows(self, model: str) -> bool:
        return self._cost(model, Usage()) is not None

    def usage_of(self, model: str, reply: Message) -> Usage:
        reported = reply.usage
        searches = reported.server_tool_use.web_search_requests if reported.server_tool_use else 0
        usage = Usage(
            input_tokens=reported.input_tokens or 0,
            output_tokens=reported.output_tokens or 0,
            cache_creation_input_tokens=reported.cache_creation_input_tokens or 0,
            cache_read_input_tokens=reported.cache_read_input_tokens or 0,
            web_searches=searches or 0,
        )
        return replace(usage, cost=self._cost(model, usage))

    def _cost(self, model: str, usage: Usage) -> float | None:
        if price := self.overrides.get(model):
            return price.of(usage)
        counts = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_input_tokens,
            cache_write_tokens=usage.cache_creation_input_tokens,
            web_searches=usage.web_searches,
        )
        for new, old in PRICE_ALIASES.items():
            model = model.replace(new, old)
        try:
            return float(genai_prices.calc_price(counts, model, provider_id=self.provider).total_price)
        except LookupError:
            return None
