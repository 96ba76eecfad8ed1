"""What the loop asks of a tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from anthropic.types import ToolParam

from .context import RunContext

ContextT_contra = TypeVar("ContextT_contra", bound=RunContext, contravariant=True)


@dataclass(frozen=True)
class Call:
    key: str
    """Made from the tool-use id. The same call always has the same key, and no other call has it."""
    input: Mapping[str, object]
    shell: str
    """The conversation's own."""
    show: Callable[[str], None]
    """Takes live output."""


@dataclass(frozen=True)
class Outcome:
    summary: str
    """How the call ended. Never empty, since the API refuses an empty error."""
    is_error: bool
    output: str = ""

    @property
    def text(self) -> str:
        return f"{self.output}\n[{self.summary}]" if self.output else f"[{self.summary}]"


class Tool(ABC, Generic[ContextT_contra]):
    """Something the model can call, in runs whose context is of this type. Not for subclassing."""

    name: str

    @abstractmethod
    def _definition(self) -> ToolParam: ...

    @abstractmethod
    async def _run(self, call: Call, context: ContextT_contra) -> Outcome:
        """A failure that the model can act on is an Outcome. One that it cannot raises Stop."""
