"""The `Agent` class: checks its settings, sets up each run, and hands the run to `runner`."""

import asyncio
import copy
import os
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Generic, TypedDict, Unpack

import anthropic
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from sandboxd import AsyncClient, AsyncSandbox, Sandbox, calling_as

from .blocking import block_on, invoke
from .context import ContextT, RunContext
from .errors import (
    AgentError,
    ConversationNotFoundError,
    check_amount,
    check_count,
    check_text,
    summarize_errors,
)
from .events import Emit, Event
from .history import entries
from .history.log import Log
from .history.store import Conversations
from .history.undo import UndoResult, undo
from .hooks import CallSettings, Deny, Hooks, MaybeAwaited, Step, StepChanges
from .limits import Budget, ClearResults, Limits, Summarize
from .model.clients import ModelClient, default_client, provider_of
from .model.prices import Price, Prices
from .model.replies import Model
from .prompt.instructions import BASE_INSTRUCTIONS, DEFAULT_INSTRUCTIONS
from .prompt.skills import load_folders
from .results import OutputT, RunResult
from .runner.callbacks import Callbacks
from .runner.output import OutputParser
from .runner.state import Definition, Run, Tool
from .runner.turn import begin_turn, run_turn
from .tools.bash import Bash, bash
from .tools.skill import LoadSkill
from .tools.task import Task

OptionsT = TypeVar("OptionsT", default=None)

DEFAULT_MODEL = "claude-sonnet-5-6"
DEFAULT_LIMITS = Limits()
MAX_PROMPT = 2_000_000


class RunArguments(TypedDict, Generic[ContextT, OptionsT], total=False):
    """The keyword arguments of `Agent.run`, `run_sync` and `stream`."""

    context: ContextT
    """What tools are handed. Required unless `prepare_call` provides it."""
    options: OptionsT | Mapping[str, Any]
    conversation: str | None
    """The id of a conversation to start or continue. By default a new conversation starts."""
    approvals: Mapping[str, bool | Deny]
    """The answers to the calls in an earlier result's `pending`, by call id."""
    on_event: Emit
    """Called with each event. It runs on the run's event loop, so it should not block."""


class Agent(Generic[ContextT, OutputT, OptionsT]):
    """A model with instructions and tools, which works in a sandbox.

    An agent holds no state of any run, so it can serve many runs at once. Without `client`, the model is
    reached through the anthropic SDK's default client.
    """

    def __init__(
        self,
        *,
        model: str = DEFAULT_MODEL,
        instructions: str | None = None,
        tools: Sequence[Tool[ContextT]] = (bash,),
        limits: Limits = DEFAULT_LIMITS,
        output_type: type[OutputT] | None = None,
        options_type: type[OptionsT] | None = None,
        prepare_call: Callable[[OptionsT], MaybeAwaited[CallSettings[ContextT]]] | None = None,
        prepare_step: Callable[[Step, ContextT], MaybeAwaited[StepChanges | None]] | None = None,
        hooks: Hooks[ContextT] | None = None,
        sequential: bool = False,
        memory: bool = True,
        skills: Sequence[str | os.PathLike[str]] = (),
        clear_results: ClearResults | None = None,
        summarize: Summarize | None = None,
        undo_window: float | None = 7 * 24 * 3600,
        conversations: Conversations | None = None,
        max_tokens: int = 32_000,
        thinking: bool = True,
        prices: Mapping[str, Price] | None = None,
        client: ModelClient | None = None,
    ) -> None:
        if instructions is None:
            instructions = DEFAULT_INSTRUCTIONS if memory else BASE_INSTRUCTIONS
        check_text(model, "model's name")
        check_text(instructions, "instructions")
        check_count(max_tokens, "max_tokens")
        check_amount(undo_window, "undo_window")
        if client and not isinstance(getattr(client, "messages", None), anthropic.resources.AsyncMessages):
            raise AgentError("`client` must be one of the SDK's async clients, such as AsyncAnthropic.")
        if not all(isinstance(price, Price) for price in (prices or {}).values()):
            raise AgentError("`prices` must map models' names to Price objects.")
        self.conversations = conversations or Conversations()
        self._defaults = CallSettings[Any](model=model, instructions=instructions, limits=limits)
        self._options = TypeAdapter(options_type) if options_type else None
        self._prepare_call = prepare_call
        self._prices = dict(prices or {})
        self._client = client
        self._definition = Definition(
            tools=_index_tools(tools, sequential),
            skill_tool=LoadSkill(),
            skills=load_folders([skills] if isinstance(skills, str | os.PathLike) else skills),
            hooks=hooks or Hooks(),
            prepare_step=prepare_step,
            output=OutputParser(output_type or str),
            database=self.conversations._database,
            clear_results=clear_results,
            summarize=summarize,
            max_tokens=max_tokens,
            thinking=thinking,
            memory=memory,
            sequential=sequential,
            undo_window=undo_window,
        )

    async def run(
        self, prompt: str | None = None, **arguments: Unpack[RunArguments[ContextT, OptionsT]]
    ) -> RunResult[OutputT]:
        """Work until the model is done or a limit is reached. Cancelling kills the commands in progress.

        Without a prompt, the run continues the conversation's last turn.
        """
        id, approvals = arguments.get("conversation"), arguments.get("approvals") or {}
        definition = self._definition
        _check_arguments(prompt, arguments)
        model_name, instructions, limits, context = await self._resolve_settings(arguments)
        async with AsyncExitStack() as stack:
            client = self._client or await stack.enter_async_context(default_client())
            budget = Budget(limits, on_spend=lambda usage: log.add(entries.Spent(usage=usage)))
            model = Model(client, Prices(self._prices, provider_of(client)), budget)
            subagent_models = [tool.model for tool in definition.tools.values() if isinstance(tool, Task)]
            for name in filter(None, [model_name, *subagent_models]):
                await asyncio.to_thread(model.check_price, name)  # the first call loads the price table

            id = uuid.uuid4().hex[:16] if id is None else id
            log = await stack.enter_async_context(Log.open(definition.database, id, context.sandbox.name))
            if prompt is None and not log.conversation.turns:
                message = f"There is no conversation {id!r} to go on with. Give a task."
                raise ConversationNotFoundError(message)
            stack.enter_context(calling_as(log.conversation.caller_name))
            daemon = await stack.enter_async_context(AsyncClient.of(context.sandbox))
            callbacks = Callbacks(arguments.get("on_event"))
            run = Run(
                definition=definition,
                instructions=instructions,
                model_name=model_name,
                context=context,
                sandbox=await daemon.sandbox(context.sandbox.name, create=False),
                log=log,
                root_log=log,
                emit=callbacks.emit,
                callbacks=callbacks,
                approvals=approvals,
                model=model,
                budget=budget,
            )
            await begin_turn(run, prompt)
            budget.start_clock()
            return await run_turn(run, limits.max_time)

    def run_sync(
        self, prompt: str | None = None, **arguments: Unpack[RunArguments[ContextT, OptionsT]]
    ) -> RunResult[OutputT]:
        """Do the same as `run`, blocking."""
        return block_on(self.run(prompt, **arguments))

    async def stream(
        self, prompt: str | None = None, **arguments: Unpack[RunArguments[ContextT, OptionsT]]
    ) -> AsyncGenerator[Event, None]:
        """Do the same as `run`, yielding its events. Closing the generator cancels the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        on_event = arguments.get("on_event")
        arguments["on_event"] = queue.put_nowait
        running = asyncio.create_task(self.run(prompt, **arguments))
        running.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                if event.type == "finish":
                    await running  # so that the conversation's lock is released before this event is seen
                if on_event:
                    on_event(event)
                yield event
            await running
        finally:
            if running.cancel():
                await asyncio.wait([running])

    async def undo(
        self,
        conversation: str,
        *,
        sandbox: Sandbox | AsyncSandbox,
        force: bool = False,
        dry_run: bool = False,
    ) -> UndoResult:
        """Take back the last turn: its messages, and all changes to the sandbox's files since it began."""
        log = Log.open(self.conversations._database, conversation, RunContext(sandbox).sandbox.name)
        async with log as opened, AsyncClient.of(sandbox) as client:
            return await undo(opened, client, sandbox.name, force=force, dry_run=dry_run)

    def undo_sync(
        self,
        conversation: str,
        *,
        sandbox: Sandbox | AsyncSandbox,
        force: bool = False,
        dry_run: bool = False,
    ) -> UndoResult:
        """Do the same as `undo`, blocking."""
        return block_on(self.undo(conversation, sandbox=sandbox, force=force, dry_run=dry_run))

    async def _resolve_settings(
        self, arguments: RunArguments[ContextT, OptionsT]
    ) -> tuple[str, str, Limits, RunContext]:
        """Return a run's model, instructions, limits and context, after `prepare_call` has overridden any."""
        options: Any = arguments.get("options")
        if self._options:
            try:
                options = self._options.validate_python({} if options is None else options)
            except ValidationError as error:
                raise AgentError(f"The options are not valid: {summarize_errors(error)}.") from error
        elif options is not None:
            raise AgentError("This agent takes no options. Give it an `options_type`.")
        chosen = await invoke(self._prepare_call, options) if self._prepare_call else CallSettings[Any]()
        if not isinstance(chosen, CallSettings):
            raise AgentError(f"`prepare_call` must return CallSettings, not a {type(chosen).__name__}.")
        overrides = {name: value for name, value in vars(chosen).items() if value is not None}
        settings: dict[str, Any] = vars(self._defaults) | {"context": arguments.get("context")} | overrides
        check_text(settings["model"], "model's name")
        check_text(settings["instructions"], "instructions")
        context = settings["context"]
        needed: list[type[RunContext]] = [tool._context_type for tool in self._definition.tools.values()]
        for context_type in (*needed, RunContext):
            if not isinstance(context, context_type):
                actual, expected = type(context).__name__, context_type.__name__
                raise AgentError(f"`context` is a {actual}. Give a `{expected}(sandbox)`.")
        return settings["model"], settings["instructions"], settings["limits"], context


def _index_tools(tools: Sequence[Tool[Any]], sequential: bool) -> dict[str, Tool[Any]]:
    """Check the tools, and return them by name."""
    named = {tool.name: tool for tool in tools if isinstance(tool, Tool) and tool.name != "skill"}
    if len(named) != len(tools):
        raise AgentError(
            "`tools` must hold only Tool objects, such as `bash`, `Task()` or a function with `@tool`, "
            "and each name once. The name `skill` is taken."
        )
    if sequential and isinstance(named.get("bash"), Bash):
        named["bash"] = copy.copy(named["bash"])
        named["bash"].sequential = True  # changes the description that the model gets
    return named


def _check_arguments(prompt: str | None, arguments: Mapping[str, Any]) -> None:
    if unknown := arguments.keys() - RunArguments.__annotations__.keys():
        raise TypeError(f"A run has no argument {min(unknown)!r}.")
    if prompt is not None:
        check_text(prompt, "task")
        if len(prompt) > MAX_PROMPT:
            raise AgentError(f"The task has over {MAX_PROMPT:,} characters. Put it in a file in the sandbox.")
    elif arguments.get("conversation") is None:
        raise AgentError("Give a task, or the conversation to go on with.")
    answers = (arguments.get("approvals") or {}).values()
    if not all(isinstance(answer, bool | Deny) for answer in answers):
        raise AgentError("Each of the `approvals` must be True, False or Deny(reason).")
    if answers and prompt is not None:
        raise AgentError("Give `approvals` or a new task, not both: a new task denies all that waits.")
