"""The types through which a caller's hooks steer a run. A hook may be blocking or a coroutine function."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args

from anthropic.types import Message, MessageParam

from .context import ContextT, ContextT_contra
from .errors import AgentError
from .limits import Limits
from .results import ToolCall, Usage

T = TypeVar("T")
MaybeAwaited: TypeAlias = Awaitable[T] | T
Effort = Literal["low", "medium", "high", "xhigh", "max"]
NeedsApproval = bool | Callable[[ToolCall, ContextT_contra], MaybeAwaited[bool]]


@dataclass(frozen=True, kw_only=True)
class CallSettings(Generic[ContextT]):
    """What `prepare_call` returns for one run. A field left as None keeps the agent's or caller's value."""

    context: ContextT | None = None
    model: str | None = None
    instructions: str | None = None
    limits: Limits | None = None
    tools: Sequence[Any] | None = None
    """The run's tools: Tool objects, or names of the agent's own."""
    effort: Effort | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """A request to the model that is about to be made."""

    number: int
    """Counts from 1 in each run."""
    conversation: str
    model: str
    tools: Sequence[str]
    messages: list[MessageParam]
    """A copy, so changing it has no effect."""
    usage: Usage
    """The usage of the run so far."""


@dataclass(frozen=True, kw_only=True)
class StepChanges:
    """What `prepare_step` returns to change one request. The stored messages do not change."""

    model: str | None = None
    tools: Sequence[str] | None = None
    messages: Sequence[MessageParam] | None = None
    """Cut them anywhere: a call that a remaining result answers is put back."""
    instructions: str | None = None
    """These reach the model as a message, and so stay in the history, which keeps the cache."""


@dataclass(frozen=True)
class ToolResult:
    """A tool call's result, as the `after_tool` hook receives it and may return it."""

    text: str
    is_error: bool = False
    exception: Exception | None = None
    """What a custom tool raised."""


@dataclass(frozen=True)
class Deny:
    """Do not run the call. The model is told the reason."""

    reason: str = ""


@dataclass(frozen=True)
class Ask:
    """Keep the call waiting, and end the run with the status `needs_approval`."""


@dataclass(frozen=True, kw_only=True)
class Hooks(Generic[ContextT_contra]):
    """Functions that are called around each request and each tool call, including those of subagents.

    An exception in a hook ends the run, and is raised to the run's caller.
    """

    before_step: Callable[[Step, ContextT_contra], MaybeAwaited[None]] | None = None
    after_step: Callable[[Step, Message, ContextT_contra], MaybeAwaited[None]] | None = None
    """Called after the reply is stored and before its calls run."""
    before_tool: Callable[[ToolCall, ContextT_contra], MaybeAwaited[Deny | Ask | None]] | None = None
    after_tool: Callable[[ToolCall, ToolResult, ContextT_contra], MaybeAwaited[ToolResult | None]] | None = (
        None
    )
    """A ToolResult that this hook returns is stored and sent in place of the tool's own."""


def check_effort(effort: str | None) -> None:
    if effort not in (None, *get_args(Effort)):
        raise AgentError(f"`effort` must be one of {', '.join(get_args(Effort))}, not {effort!r}.")
