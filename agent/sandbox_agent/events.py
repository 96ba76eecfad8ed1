"""The events of a run. Later versions add events, so ignore any type that you do not know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .results import RunResult, Source, ToolCall, Usage

__all__ = [
    "Event",
    "Finish",
    "Notice",
    "Preview",
    "Retry",
    "Search",
    "Steered",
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
    """A piece of the model's reply."""

    delta: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class Thinking:
    """A piece of the model's summarized thinking."""

    delta: str
    type: Literal["thinking"] = "thinking"


@dataclass(frozen=True)
class Retry:
    """The request failed and is being sent again. Discard the text of the reply so far."""

    reason: str
    type: Literal["retry"] = "retry"


@dataclass(frozen=True)
class Search:
    """A web search that the provider has run."""

    query: str
    sources: tuple[Source, ...]
    error: str | None
    type: Literal["search"] = "search"


@dataclass(frozen=True)
class ToolStart:
    """A tool call has started, or is being resumed."""

    call: ToolCall
    type: Literal["tool_start"] = "tool_start"


@dataclass(frozen=True)
class ToolOutput:
    """A piece of a running command's output, or of a custom tool's progress."""

    call: ToolCall
    delta: str
    type: Literal["tool_output"] = "tool_output"


@dataclass(frozen=True)
class ToolEnd:
    """A tool call has its result. Also emitted for a call that was refused, and so never started."""

    call: ToolCall
    text: str
    """The result as the model gets it."""
    summary: str
    is_error: bool
    exit_code: int | None
    type: Literal["tool_end"] = "tool_end"


@dataclass(frozen=True)
class UsageUpdate:
    """The tokens and cost of a request to the model. Emitted after each request."""

    usage: Usage
    total: Usage
    """The usage of the run so far, including its subagents."""
    type: Literal["usage"] = "usage"


@dataclass(frozen=True)
class Notice:
    """A message for the user: a file did not load, a limit is near, or a fresh thread has started."""

    message: str
    type: Literal["notice"] = "notice"


@dataclass(frozen=True)
class Steered:
    """A message that the user sent during the turn goes to the model with its next request."""

    text: str
    type: Literal["steered"] = "steered"


@dataclass(frozen=True)
class Preview:
    """The model has exposed a port of the sandbox. `link` opens it."""

    port: int
    link: str
    type: Literal["preview"] = "preview"


@dataclass(frozen=True)
class Subagent:
    """An event of the subagent that `call` started."""

    call: ToolCall
    event: "Event"
    type: Literal["subagent"] = "subagent"


@dataclass(frozen=True)
class Finish:
    """The run's result. This is always the last event, even if the run is cancelled."""

    result: RunResult[Any]
    type: Literal["finish"] = "finish"


_ReplyEvent = Text | Thinking | Retry | Search
_ToolEvent = ToolStart | ToolOutput | ToolEnd
Event = _ReplyEvent | _ToolEvent | UsageUpdate | Notice | Steered | Preview | Subagent | Finish
Emit = Callable[[Event], object]
