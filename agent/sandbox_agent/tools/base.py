"""What the loop asks of a tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from ..context import ContextT_contra, RunContext
from ..errors import summarize_errors
from ..events import ToolOutput
from ..history.entries import Json, Progress
from ..hooks import MaybeAwaited
from ..results import ToolCall

if TYPE_CHECKING:
    from ..runner.state import Run

M = TypeVar("M", bound=BaseModel)
NeedsApproval = bool | Callable[[ToolCall, ContextT_contra], MaybeAwaited[bool]]

MAX_RESULT_BYTES = 16_000  # bytes of a result that go to the model
MAX_STREAMED_CHARS = 1 << 20  # characters of a call's output that go out as events


class Invocation:
    def __init__(self, call: ToolCall, run: "Run", started: Progress | None) -> None:
        self.call = call
        self.id, self.name = call.id, call.name
        self.run = run
        self.started = started
        """If an earlier run began it."""
        self._streamed = 0

    def emit_output(self, delta: str) -> None:
        if delta and self._streamed < MAX_STREAMED_CHARS:
            self.run.emit(ToolOutput(self.call, delta[: MAX_STREAMED_CHARS - self._streamed]))
        self._streamed += len(delta)

    def parse(self, model: type[M]) -> "M | Outcome":
        try:
            return model.model_validate_json(to_json(self.call.input))
        except ValidationError as error:
            return Outcome(f"Not run. {summarize_errors(error)}.", is_error=True)


@dataclass(frozen=True)
class Outcome:
    summary: str
    """How the call ended, if the output does not say it all."""
    is_error: bool = False
    output: str = ""
    whole: bool = False
    """Never cut the output."""
    exit_code: int | None = None
    exception: Exception | None = None
    handoff: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part for part in (self.output, self.summary and f"[{self.summary}]") if part)


INTERRUPTED = Outcome(
    "The run was interrupted before this call's result came. It may have had some or all of its effect, "
    "and was not run again.",
    is_error=True,
)


class ApprovalPending(Exception):
    """The call stays open, since these calls of its subagent need approval."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        super().__init__()
        self.calls = calls


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Tool(ABC, Generic[ContextT_contra]):
    """Something the model can call, in runs whose context is of this type. Make one with `tool`."""

    name: str
    sequential: bool = False
    needs_approval: NeedsApproval[ContextT_contra] = False
    _context_type: type[RunContext] = RunContext

    @abstractmethod
    def _definition(self) -> Json: ...

    @abstractmethod
    async def _run(self, invocation: Invocation) -> Outcome:
        """A failure that the model can act on is an Outcome. One that it cannot raises Stop."""

    async def _resume(self, invocation: Invocation) -> Outcome:
        """Take up a call that an earlier run began, without doing anything twice."""
        return INTERRUPTED

    async def _abandon(self, invocation: Invocation) -> Outcome:
        """End a call that has begun, and say what is known of it."""
        return INTERRUPTED


def define(name: str, description: str, input: type[BaseModel]) -> Json:
    schema = input.model_json_schema()
    del schema["title"]
    return {"name": name, "description": description, "input_schema": schema}
