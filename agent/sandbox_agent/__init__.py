"""An agent with a computer. Only the names exported here, and those in `events`, are public."""

from . import events
from .agent import Agent
from .attachments import Attachment
from .context import NO_SANDBOX, RunContext
from .errors import (
    AgentError,
    ConversationBusyError,
    ConversationNotFoundError,
    NoPriceError,
    NoTurnError,
    SandboxUsedError,
    StorageError,
    ToolError,
)
from .events import Event
from .history.store import ConversationInfo, Conversations
from .history.undo import UndoResult
from .hooks import Ask, CallSettings, Deny, Hooks, Step, StepChanges, ToolResult
from .limits import ClearResults, Limits, Summarize
from .model.prices import Price
from .prompt.instructions import DEFAULT_INSTRUCTIONS
from .results import RunResult, Source, ToolCall, Usage
from .runner.state import Tool
from .tools.bash import AnthropicBash, Bash, bash
from .tools.function import tool
from .tools.handoff import Handoff
from .tools.search import Location, WebSearch
from .tools.task import Task

__all__ = [
    "DEFAULT_INSTRUCTIONS",
    "NO_SANDBOX",
    "Agent",
    "AgentError",
    "AnthropicBash",
    "Ask",
    "Attachment",
    "Bash",
    "CallSettings",
    "ClearResults",
    "ConversationBusyError",
    "ConversationInfo",
    "ConversationNotFoundError",
    "Conversations",
    "Deny",
    "Event",
    "Handoff",
    "Hooks",
    "Limits",
    "Location",
    "NoPriceError",
    "NoTurnError",
    "Price",
    "RunContext",
    "RunResult",
    "SandboxUsedError",
    "Source",
    "Step",
    "StepChanges",
    "StorageError",
    "Summarize",
    "Task",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "UndoResult",
    "Usage",
    "WebSearch",
    "bash",
    "events",
    "tool",
]
