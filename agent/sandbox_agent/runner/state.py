"""What every part of a run works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sandboxd import AsyncSandbox

from ..context import RunContext
from ..events import Emit
from ..history.conversation import Conversation
from ..history.log import Log
from ..history.store import Conversations
from ..hooks import Deny, Hooks, MaybeAwaited, Step, StepChanges
from ..limits import Budget
from ..model.replies import Model
from ..model.thinking import ThinkingFilter
from ..prompt.skills import Skill
from ..prompt.workspace import Workspace
from ..results import ToolCall
from ..tools.base import Tool
from ..tools.skill import LoadSkill
from .callbacks import Callbacks
from .compaction import ClearResults, Summarize
from .output import OutputParser


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What is the same in all runs of an agent."""

    tools: Mapping[str, Tool[Any]]
    skills: Mapping[str, Skill]
    hooks: Hooks[Any]
    prepare_step: Callable[[Step, Any], MaybeAwaited[StepChanges | None]] | None
    output: OutputParser
    conversations: Conversations
    clear_results: ClearResults | None
    summarize: Summarize | None
    max_tokens: int
    thinking: bool
    memory: bool
    sequential: bool
    undo_window: float | None


@dataclass(kw_only=True)
class Run:
    definition: Definition
    instructions: str
    model_name: str
    context: RunContext
    sandbox: AsyncSandbox
    """The context's, on a client of this run's own."""
    log: Log
    root_log: Log
    """The same; for a subagent, that of its parent, which has what is spent."""
    emit: Emit
    callbacks: Callbacks
    approvals: Mapping[str, bool | Deny]
    model: Model
    budget: Budget

    workspace: Workspace = field(init=False)
    pending: list[ToolCall] = field(init=False, default_factory=list)
    thinking_filter: ThinkingFilter = field(init=False, default_factory=ThinkingFilter)
    warned: set[str] = field(init=False, default_factory=set)
    steps: int = field(init=False, default=0)
    last_cost: float = field(init=False, default=0)

    @property
    def conversation(self) -> Conversation:
        return self.log.conversation

    @property
    def root(self) -> str:
        return self.root_log.conversation.id

    @property
    def tools(self) -> Mapping[str, Tool[Any]]:
        return {**self.definition.tools, **({"skill": LoadSkill()} if self.workspace.skills else {})}
