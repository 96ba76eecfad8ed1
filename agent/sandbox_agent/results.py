"""The result of a run, and the values in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic

from typing_extensions import TypeVar

OutputT = TypeVar("OutputT", default=str)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens and their cost. As in the API, `input_tokens` excludes cache reads and cache writes."""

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
        sums: dict[str, Any] = {}
        for name in (each.name for each in fields(self)):
            pair = getattr(self, name), getattr(other, name)
            sums[name] = None if None in pair else sum(pair)
        return Usage(**sums)


@dataclass(frozen=True)
class ToolCall:
    """The model's request to use a tool."""

    id: str
    """Made by the agent, not by the model. It is unique, and the same after a restart."""
    name: str
    input: Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    """A web page that a search found or the model cited."""

    url: str
    title: str


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[OutputT]):
    """How a run ended, and what it used."""

    status: str
    """`completed`, or the name of what ended the run. Not a closed set: later versions add names."""
    text: str
    """The answer if the status is `completed`; otherwise an account of what was and was not done."""
    output: OutputT | None = None
    """The answer as the agent's `output_type`, if the status is `completed`."""
    detail: str | None = None
    """Why the run did not complete, in words for the user."""
    conversation: str
    """The conversation's id. Pass it to another run to continue the conversation."""
    rounds: int
    usage: Usage
    sources: tuple[Source, ...] = ()
    """The pages that the model cited in this turn."""
    pending: tuple[ToolCall, ...] = ()
    """The calls that wait for approval, if the status is `needs_approval`."""
    snapshot: str | None = None
    """The id of a snapshot of the sandbox at the end of the run, if one was taken."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The files that the answer names: each one's path in `snapshot`, by the text that names it."""
