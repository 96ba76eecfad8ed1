"""Where a caller's code steers a run. Each function may be blocking or a coroutine."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from anthropic.types import Message, MessageParam

from .context import ContextT, ContextT_contra
from .limits import Limits
from .results import ToolCall, Usage

T = TypeVar("T")
MaybeAwaited: TypeAlias = Awaitable[T] | T
NeedsApproval = bool | Callable[[ToolCall, ContextT_contra], MaybeAwaited[bool]]


@dataclass(frozen=True, kw_only=True)
class CallSettings(Generic[ContextT]):
    """From `prepare_call`, for one run. What is None stays as the agent, or the caller, has it."""

    context: ContextT | None = None
    model: str | None = None
    instructions: str | None = None
    limits: Limits | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """A request that is about to be made."""

    number: int
    """From 1, in this run."""
    conversation: str
    model: str
    tools: Sequence[str]
    messages: list[MessageParam]
    """A copy."""
    usage: Usage
    """Of the run so far."""


@dataclass(frozen=True, kw_only=True)
class StepChanges:
    """From `prepare_step`, for one request. The stored history is not touched."""

    model: str | None = None
    tools: Sequence[str] | None = None
    messages: Sequence[MessageParam] | None = None


@dataclass(frozen=True)
class ToolResult:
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
    """They see subagents too. What one raises ends the run, and reaches its caller."""

    before_step: Callable[[Step, ContextT_contra], MaybeAwaited[None]] | None = None
    after_step: Callable[[Step, Message, ContextT_contra], MaybeAwaited[None]] | None = None
    """Once the reply is stored, before its calls run."""
    before_tool: Callable[[ToolCall, ContextT_contra], MaybeAwaited[Deny | Ask | None]] | None = None
    after_tool: Callable[[ToolCall, ToolResult, ContextT_contra], MaybeAwaited[ToolResult | None]] | None = (
        None
    )
    """What it returns is stored and sent instead."""
