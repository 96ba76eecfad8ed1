"""What a run gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Generic

from typing_extensions import TypeVar

OutputT = TypeVar("OutputT", default=str)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens as the API counts them: `input_tokens` leaves out what went to or came from the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    web_searches: int = 0
    cost: float | None = 0
    """In USD. None if a model's price is unknown."""

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def cache_read_ratio(self) -> float:
        return self.cache_read_input_tokens / (self.prompt_tokens or 1)

    def __add__(self, other: "Usage") -> "Usage":
        pairs = {
            field.name: (getattr(self, field.name), getattr(other, field.name)) for field in fields(self)
        }
        sums: dict[str, Any] = {name: None if None in pair else sum(pair) for name, pair in pairs.items()}
        return Usage(**sums)


@dataclass(frozen=True)
class ToolCall:
    id: str
    """Ours, not the model's: no other call has it, and it is the same after a restart."""
    name: str
    input: Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    url: str
    title: str


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[OutputT]):
    status: str
    """`completed`, or the name of what ended the run. Not a closed set: later versions add names."""
    text: str
    """The answer if the status is `completed`; otherwise an account of what was and was not done."""
    output: OutputT | None = None
    """The answer as the agent's `output_type`, if the status is `completed`."""
    detail: str | None = None
    """For people: why the run did not complete."""
    conversation: str
    """Give it to another run to go on from here."""
    rounds: int
    usage: Usage
    sources: tuple[Source, ...] = ()
    """The pages that the model cited in this turn."""
    pending: tuple[ToolCall, ...] = ()
    """With the status `needs_approval`, the calls that wait."""
