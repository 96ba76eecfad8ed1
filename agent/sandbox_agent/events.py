"""What happens during a run, for whoever shows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .results import RunResult


@dataclass(frozen=True)
class Text:
    delta: str


@dataclass(frozen=True)
class Thinking:
    delta: str


@dataclass(frozen=True)
class Retry:
    """The reply so far is void, and is asked for again."""

    reason: str


@dataclass(frozen=True)
class ToolStart:
    id: str
    name: str
    input: Mapping[str, object]


@dataclass(frozen=True)
class ToolOutput:
    id: str
    delta: str


@dataclass(frozen=True)
class ToolEnd:
    id: str
    summary: str
    is_error: bool


@dataclass(frozen=True)
class Finish:
    """The last event, also of a run that is cancelled."""

    result: RunResult


Event = Text | Thinking | Retry | ToolStart | ToolOutput | ToolEnd | Finish
Emit = Callable[[Event], None]
