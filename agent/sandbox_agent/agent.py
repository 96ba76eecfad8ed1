"""The `Agent` class: checks its settings, sets up each run, and hands the run to `runner`."""

import asyncio
import copy
import os
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Generic, TypedDict, Unpack

import anthropic
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from sandboxd import AsyncClient, AsyncSandbox, Sandbox, calling_as

from . import attachments
from .attachments import Attachments
from .blocking import block_on, invoke
from .context import NO_SANDBOX, ContextT, RunContext
from .errors import (
    AgentError,
    ConversationNotFoundError,
    check_amount,
    check_count,
    check_text,
    summarize_errors,
)
from .events import Emit, Event, Subagent, UsageUpdate
from .history import entries
from .history.log import Log
from .history.store import Conversations
from .history.undo import UndoResult, undo
from .hooks import CallSettings, Deny, Effort, Hooks, MaybeAwaited, Step, StepChanges, check_effort
from .limits import Budget, ClearResults, Limits, Summarize
from .model.clients import ModelClient, default_client, provider_of
from .model.prices import Price, Prices
from .model.replies import Model
from .prompt.instructions import BASE_INSTRUCTIONS, DEFAULT_INSTRUCTIONS, INSTRUCTIONS_WITHOUT_SANDBOX
from .prompt.skills import load_folders
from .results import OutputT, RunResult, Usage
from .runner.callbacks import Callbacks
from .runner.output import OutputParser
from .runner.state import Definition, Invocation, Run, Tool, current_invocation, index_tools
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
    """What tools are handed. Required if a tool needs it, unless `prepare_call` provides it."""
    attachments: Attachments
    """Files that go with the prompt, by path or as Attachment objects."""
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
        effort: Effort | None = None,
        prices: Mapping[str, Price] | None = None,
        client: ModelClient | None = None,
    ) -> None:
        check_text(model, "model's name")
        if instructions is not None:
            check_text(instructions, "instructions")
        check_effort(effort)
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
            effort=effort,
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
        _check_arguments(prompt, arguments)
        files = (
            await asyncio.to_thread(attachments.load, given)
            if (given := arguments.get("attachments"))
            else []
        )
        definition, model_name, instructions, limits, context = await self._resolve_settings(arguments)
        charge_outer_run, recorded_rounds = _charge_to(current_invocation.get()), 0

        def record(usage: Usage) -> None:
            nonlocal recorded_rounds
            log.add(entries.Spent(usage=usage, rounds=budget.rounds - recorded_rounds))
            recorded_rounds = budget.rounds
            charge_outer_run(usage)

        async with AsyncExitStack() as stack:
            client = self._client or await stack.enter_async_context(default_client())
            budget = Budget(limits, on_spend=record)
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
            sandbox = None
            if context.sandbox is not NO_SANDBOX:
                daemon = await stack.enter_async_context(AsyncClient.of(context.sandbox))
                sandbox = await daemon.sandbox(context.sandbox.name, create=False)
            callbacks = Callbacks(arguments.get("on_event"), stack)
            run = Run(
                definition=definition,
                instructions=instructions,
                model_name=model_name,
                context=context,
                sandbox_if_any=sandbox,
                log=log,
                root_log=log,
                emit=callbacks.emit,
                callbacks=callbacks,
                approvals=approvals,
                model=model,
                budget=budget,
            )
            await begin_turn(run, prompt, files)
            budget.start(log.conversation.used)
            return await run_turn(run)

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

    async def steer(self, conversation: str, text: str) -> None:
        """Send a message to a turn in progress, as `Conversations.steer` does without blocking."""
        await asyncio.to_thread(self.conversations.steer, conversation, text)

    async def undo(
        self,
        conversation: str,
        *,
        sandbox: Sandbox | AsyncSandbox,
        force: bool = False,
        dry_run: bool = False,
    ) -> UndoResult:
        """Take back the last turn: its messages, and all changes to the sandbox's files since it began."""
        if sandbox is NO_SANDBOX:
            raise AgentError("Only a turn in a sandbox can be undone.")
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
    ) -> tuple[Definition, str, str, Limits, RunContext]:
        """Return a run's definition, model, instructions, limits and context, after `prepare_call`."""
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
        definition = self._choose_definition(chosen)
        tools = [*definition.tools.values()]
        tools += [own for tool in tools if isinstance(tool, Task) for own in (tool.tools or {}).values()]
        needs_sandbox = any(tool._needs_sandbox for tool in tools)
        if (context := settings["context"]) is None and not needs_sandbox:
            context = RunContext(NO_SANDBOX)
        for context_type in (*(tool._context_type for tool in tools), RunContext):
            if not isinstance(context, context_type):
                actual, expected = type(context).__name__, context_type.__name__
                raise AgentError(f"`context` is a {actual}. Give a `{expected}(sandbox)`.")
        usual = DEFAULT_INSTRUCTIONS if definition.memory else BASE_INSTRUCTIONS
        if context.sandbox is NO_SANDBOX:
            if needs_sandbox:
                raise AgentError("The tool `bash` needs a sandbox. Give one, or leave it out of `tools`.")
            usual = INSTRUCTIONS_WITHOUT_SANDBOX
        instructions = usual if settings["instructions"] is None else settings["instructions"]
        check_text(settings["model"], "model's name")
        check_text(instructions, "instructions")
        return definition, settings["model"], instructions, settings["limits"], context

    def _choose_definition(self, chosen: CallSettings[Any]) -> Definition:
        check_effort(chosen.effort)
        definition = replace(self._definition, effort=chosen.effort or self._definition.effort)
        if chosen.tools is None:
            return definition
        if unknown := {tool for tool in chosen.tools if isinstance(tool, str)} - definition.tools.keys():
            raise AgentError(
                f"`prepare_call` chose {min(unknown)!r}. The tools are: {', '.join(definition.tools)}."
            )
        tools = [definition.tools[tool] if isinstance(tool, str) else tool for tool in chosen.tools]
        return replace(definition, tools=_index_tools(tools, definition.sequential))


def _charge_to(outer: Invocation | None) -> Callable[[Usage], None]:
    """Return a function that adds a nested run's usage to the run whose custom tool started it, if any."""

    def charge(usage: Usage) -> None:
        assert outer
        outer.run.budget.spend(usage)
        outer.run.emit(Subagent(outer.call, UsageUpdate(usage, outer.run.budget.usage)))

    def from_any_thread(usage: Usage) -> None:
        with suppress(RuntimeError):  # that run's loop may have closed
            if outer and not outer.has_ended:
                outer.loop.call_soon_threadsafe(charge, usage)

    return from_any_thread


def _index_tools(tools: Sequence[Tool[Any]], sequential: bool) -> dict[str, Tool[Any]]:
    named = index_tools(tools)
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
    if arguments.get("attachments") and prompt is None:
        raise AgentError("Attachments go with a task. Give one.")
    answers = (arguments.get("approvals") or {}).values()
    if not all(isinstance(answer, bool | Deny) for answer in answers):
        raise AgentError("Each of the `approvals` must be True, False or Deny(reason).")
    if answers and prompt is not None:
        raise AgentError("Give `approvals` or a new task, not both: a new task denies all that waits.")
