"""The state of a run, and the interface that a tool implements.

They share a module because they refer to each other: a `Run` has tools, and a `Tool` is handed the run.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic

from sandboxd import AsyncSandbox

from ..context import ContextT_contra, RunContext
from ..errors import AgentError
from ..events import Emit, ToolOutput
from ..history.conversation import Conversation, ToolUse
from ..history.database import Database
from ..history.entries import Json
from ..history.log import Log
from ..hooks import Deny, Effort, Hooks, MaybeAwaited, NeedsApproval, Step, StepChanges
from ..limits import Budget, ClearResults, Summarize
from ..model.replies import Model
from ..model.thinking import ThinkingFilter
from ..prompt import environment
from ..prompt.skills import Skill
from ..prompt.workspace import Workspace
from ..results import ToolCall
from .callbacks import Callbacks
from .outcomes import INTERRUPTED, Outcome
from .output import OutputParser

MAX_STREAMED_CHARS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Definition:
    """An agent's settings. `prepare_call` may choose other tools or another effort for one run."""

    tools: Mapping[str, "Tool[Any]"]
    skill_tool: "Tool[Any]"
    """Offered besides `tools` in a run that has skills."""
    skills: Mapping[str, Skill]
    """The skills from the caller's folders. The sandbox may hold more."""
    hooks: Hooks[Any]
    prepare_step: Callable[[Step, Any], MaybeAwaited[StepChanges | None]] | None
    output: OutputParser
    database: Database
    clear_results: ClearResults | None
    summarize: Summarize | None
    max_tokens: int
    thinking: bool
    effort: Effort | None
    memory: bool
    sequential: bool
    undo_window: float | None


@dataclass(kw_only=True)
class Run:
    """The state of one call of `Agent.run`, or of one subagent. Only what goes into `log` is stored."""

    definition: Definition
    instructions: str
    model_name: str
    context: RunContext
    sandbox_if_any: AsyncSandbox | None
    """The context's sandbox, reached through a client that belongs to this run."""
    log: Log
    root_log: Log
    """The log in which spending is recorded: `log` itself, or the parent's log in a subagent."""
    emit: Emit
    callbacks: Callbacks
    approvals: Mapping[str, bool | Deny]
    model: Model
    budget: Budget

    workspace: Workspace = field(init=False)
    """Set by `begin_turn`, and read again for each fresh thread."""
    pending: list[ToolCall] = field(init=False, default_factory=list)
    """The calls that wait for approval."""
    thinking_filter: ThinkingFilter = field(init=False, default_factory=ThinkingFilter)
    warned: set[str] = field(init=False, default_factory=set)
    """The limits that the model has been warned of."""
    steps: int = field(init=False, default=0)
    last_cost: float = field(init=False, default=0)

    @property
    def sandbox(self) -> AsyncSandbox:
        """The sandbox, for code that runs only if there is one."""
        assert self.sandbox_if_any
        return self.sandbox_if_any

    @property
    def is_subagent(self) -> bool:
        return self.log is not self.root_log

    @property
    def environment(self) -> str:
        return environment.describe(
            self.workspace, self.budget.limits, has_bash="bash" in self.definition.tools
        )

    @property
    def conversation(self) -> Conversation:
        return self.log.conversation

    @property
    def root_id(self) -> str:
        """The id of the user's conversation, also in a subagent."""
        return self.root_log.conversation.id

    @property
    def tools(self) -> Mapping[str, "Tool[Any]"]:
        if self.workspace.skills:
            return {**self.definition.tools, "skill": self.definition.skill_tool}
        return self.definition.tools


class Invocation:
    """One run's attempt to carry out a tool call. This is what a tool is handed."""

    def __init__(self, run: Run, use: ToolUse) -> None:
        self.run = run
        self.call = use.call
        self.started = use.progress if use.state == "started" else None
        """When and in which session the call started, if that was before this attempt."""
        self.is_approved = use.has_waited
        self.loop = asyncio.get_running_loop()
        self._use = use
        self._streamed = 0

    @property
    def has_ended(self) -> bool:
        return self._use.result is not None

    def emit_output(self, delta: str) -> None:
        """Emit live output as an event, up to MAX_STREAMED_CHARS in all."""
        if delta and self._streamed < MAX_STREAMED_CHARS:
            self.run.emit(ToolOutput(self.call, delta[: MAX_STREAMED_CHARS - self._streamed]))
        self._streamed += len(delta)


current_invocation: ContextVar[Invocation | None] = ContextVar("current_invocation", default=None)
"""Set while a custom tool runs, so that an agent which the tool runs is charged to the tool's run."""


class Tool(ABC, Generic[ContextT_contra]):
    """Something that the model can call, in runs whose context has the given type. Make one with `tool`."""

    name: str
    sequential: bool = False
    needs_approval: NeedsApproval[ContextT_contra] = False
    _context_type: type[RunContext] = RunContext
    _needs_sandbox = False
    _idempotent = False
    """Whether an interrupted call can simply be run again."""

    @abstractmethod
    def _definition(self) -> Json:
        """Return the tool's definition for the Messages API."""

    @abstractmethod
    async def _run(self, invocation: Invocation) -> Outcome:
        """Carry out a call. Return a failure that the model can act on, and raise Stop for any other."""

    async def _resume(self, invocation: Invocation) -> Outcome:
        """Continue a call that an earlier run started, without repeating any effect."""
        return await self._run(invocation) if self._idempotent else INTERRUPTED

    async def _abandon(self, invocation: Invocation) -> Outcome:
        """End a call that has started, and report what is known of it."""
        return INTERRUPTED


def index_tools(tools: Sequence[Tool[Any]]) -> dict[str, Tool[Any]]:
    """Check the tools, and return them by name."""
    named = {tool.name: tool for tool in tools if isinstance(tool, Tool) and tool.name != "skill"}
    if len(named) != len(tools):
        raise AgentError(
            "`tools` must hold only Tool objects, such as `bash`, `Task()` or a function with `@tool`, "
            "and each name once. The name `skill` is taken."
        )
    return named
