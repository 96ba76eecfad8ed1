"""What happens during a run. Later versions add events, so ignore those that you do not know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .results import RunResult, Source, ToolCall, Usage

__all__ = [
    "Event",
    "Finish",
    "Notice",
    "Retry",
    "Search",
    "Subagent",
    "Text",
    "Thinking",
    "ToolEnd",
    "ToolOutput",
    "ToolStart",
    "UsageUpdate",
]


@dataclass(frozen=True)
class Text:
    delta: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class Thinking:
    delta: str
    type: Literal["thinking"] = "thinking"


@dataclass(frozen=True)
class Retry:
    """The reply so far is void, and is asked for again."""

    reason: str
    type: Literal["retry"] = "retry"


@dataclass(frozen=True)
class Search:
    query: str
    sources: tuple[Source, ...]
    error: str | None
    type: Literal["search"] = "search"


@dataclass(frozen=True)
class ToolStart:
    call: ToolCall
    type: Literal["tool_start"] = "tool_start"


@dataclass(frozen=True)
class ToolOutput:
    call: ToolCall
    delta: str
    type: Literal["tool_output"] = "tool_output"


@dataclass(frozen=True)
class ToolEnd:
    """Also of a call that was refused, and so never started."""

    call: ToolCall
    text: str
    """What the model gets."""
    summary: str
    is_error: bool
    exit_code: int | None
    type: Literal["tool_end"] = "tool_end"


@dataclass(frozen=True)
class UsageUpdate:
    """After each request to the model."""

    usage: Usage
    total: Usage
    """Of the run, with its subagents."""
    type: Literal["usage"] = "usage"


@dataclass(frozen=True)
class Notice:
    """For people: a file that did not load, a limit that is near, a fresh thread."""

    message: str
    type: Literal["notice"] = "notice"


@dataclass(frozen=True)
class Subagent:
    """An event of the subagent that `call` started."""

    call: ToolCall
    event: "Event"
    type: Literal["subagent"] = "subagent"


@dataclass(frozen=True)
class Finish:
    """The last event, also of a run that is cancelled."""

    result: RunResult[Any]
    type: Literal["finish"] = "finish"


Event = (
    Text
    | Thinking
    | Retry
    | Search
    | ToolStart
    | ToolOutput
    | ToolEnd
    | UsageUpdate
    | Notice
    | Subagent
    | Finish
)
Emit = Callable[[Event], object]
