"""The `task` tool. A subagent is a conversation of its own, so it survives a crash as its parent does."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from pydantic import Field

from sandboxd import AsyncClient, AsyncSandbox, Client, ConflictError, SandboxdError

from ..blocking import invoke
from ..context import ContextT_contra
from ..errors import AgentError, Stop, check_text
from ..events import Subagent
from ..history import forks
from ..history.entries import Json
from ..history.log import Log
from ..hooks import Effort, NeedsApproval, check_effort
from ..prompt.instructions import SUBAGENT_INSTRUCTIONS
from ..prompt.workspace import read_workspace
from ..runner.outcomes import INTERRUPTED, ApprovalPending, Outcome
from ..runner.output import OutputParser
from ..runner.report import stop_report
from ..runner.state import Invocation, Run, Tool, index_tools
from ..runner.tool_calls import abandon_calls
from ..runner.turn import begin_turn, run_turn
from .inputs import Input, NotBlank, check_tool_name, define_tool, parse_input

DESCRIPTION = """\
Give a self-contained task to a subagent, which has {tools} and none of this conversation. You get only \
its final summary, so use it for work that would fill your context. Several calls in one reply run at the \
same time, and all draw on your limits."""
FORK_DESCRIPTION = "Experiment in a copy of the sandbox, which is then deleted with all its files."


class _Input(Input):
    prompt: NotBlank = Field(description="All that it needs to know, and what to report.")
    fork: bool = Field(default=False, description=FORK_DESCRIPTION)


class Task(Tool[ContextT_contra]):
    """Lets the model give work to subagents. What is left as None is as in the run that calls them.

    For several kinds of subagent, give each Task a `name`, and a `description` from which the model chooses.
    """

    name = "task"

    def __init__(
        self,
        *,
        name: str = "task",
        description: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Tool[ContextT_contra]] | None = None,
        model: str | None = None,
        effort: Effort | None = None,
        needs_approval: NeedsApproval[ContextT_contra] = False,
    ) -> None:
        check_tool_name(name)
        check_effort(effort)
        if instructions is not None:
            check_text(instructions, "instructions")
        if any(isinstance(tool, Task) for tool in tools or ()):
            raise AgentError("A subagent cannot have subagents of its own.")
        self.name, self.model, self.needs_approval = name, model, needs_approval
        self.tools = None if tools is None else index_tools(tools)
        self._description, self._instructions, self._effort = description, instructions, effort

    def _definition(self) -> Json:
        text = DESCRIPTION.format(tools="your tools" if self.tools is None else "tools of its own")
        return define_tool(self.name, "\n\n".join(filter(None, [self._description, text])), _Input)

    async def _run(self, invocation: Invocation) -> Outcome:
        parsed = parse_input(invocation.call, _Input)
        if parsed.fork and not invocation.run.sandbox_if_any:
            return Outcome("Not run: there is no sandbox to fork.", is_error=True)
        try:
            async with self._subagent_run(invocation, parsed.fork) as run:
                await begin_turn(run, None if run.conversation.turns else parsed.prompt)
                result = await run_turn(run)
        except SandboxdError as error:
            if invocation.run.callbacks.raised(error):
                raise
            await _delete_fork(invocation)
            return Outcome(f"The subagent could not work. {error.detail}", is_error=True)
        if result.status == "needs_approval":
            raise ApprovalPending(result.pending)
        if result.status in ("sandbox_error", "storage_error"):
            raise Stop(result.status, str(result.detail))
        await _delete_fork(invocation)
        invocation.run.conversation.sources |= run.conversation.sources
        return Outcome(is_error=result.status != "completed", output=result.text)

    async def _resume(self, invocation: Invocation) -> Outcome:
        async with _open_log(invocation) as log:
            answer = log.conversation.answer if log.conversation.status == "completed" else None
        if answer is None:
            return await self._run(invocation)
        await _delete_fork(invocation)  # the fork may be gone already, and must not be made again
        return Outcome(output=answer)

    async def _abandon(self, invocation: Invocation) -> Outcome:
        if invocation.call.input.get("fork"):
            await _delete_fork(invocation)
            return Outcome("The run was interrupted, and the subagent's copy of the sandbox deleted.", True)
        with suppress(SandboxdError):
            async with self._subagent_run(invocation, fork=False) as run:
                if run.conversation.open_calls:
                    run.workspace = await read_workspace(
                        run.sandbox_if_any, run.definition.skills, memory=False
                    )
                    await abandon_calls(run, "the run ended first.")
                report = stop_report(run.conversation, "interrupted", "The subagent was cut short.")
                return replace(INTERRUPTED, output=report)
        return INTERRUPTED

    @asynccontextmanager
    async def _subagent_run(self, invocation: Invocation, fork: bool) -> AsyncIterator[Run]:
        """Open the subagent's conversation and yield its run, which shares the parent's budget and hooks."""
        parent = invocation.run
        tools = {name: tool for name, tool in parent.definition.tools.items() if not isinstance(tool, Task)}
        definition = replace(parent.definition, tools=tools if self.tools is None else self.tools)
        definition = replace(definition, effort=self._effort or definition.effort)
        async with AsyncExitStack() as stack:
            log = await stack.enter_async_context(_open_log(invocation))
            sandbox, context = parent.sandbox_if_any, replace(parent.context, shell=None)
            if fork and sandbox:
                if not log.conversation.turns:
                    await _create_fork(invocation)
                client = await stack.enter_async_context(AsyncClient.of(sandbox))
                sandbox = await client.sandbox(_fork_name(invocation), create=False)
                if isinstance(context.sandbox, AsyncSandbox):
                    context = replace(context, sandbox=sandbox)
                else:  # custom tools get the kind of handle that they were written for
                    blocking = stack.enter_context(Client.of(sandbox))
                    handle = await invoke(blocking.sandbox, sandbox.name, create=False)
                    context = replace(context, sandbox=handle)
            yield replace(
                parent,
                definition=replace(definition, output=OutputParser(), prepare_step=None, undo_window=None),
                instructions=f"{self._instructions or parent.instructions}\n\n{SUBAGENT_INSTRUCTIONS}",
                model_name=self.model or parent.model_name,
                context=context,
                sandbox_if_any=sandbox,
                log=log,
                emit=lambda event: parent.emit(Subagent(invocation.call, event)),
            )


def subagent_conversation_id(call_id: str) -> str:
    return f"task-{call_id}"


def _open_log(invocation: Invocation) -> AbstractAsyncContextManager[Log]:
    run, id = invocation.run, subagent_conversation_id(invocation.call.id)
    return Log.open(run.definition.database, id, run.context.sandbox.name, parent=run.root_id)


def _fork_name(invocation: Invocation) -> str:
    return forks.name(invocation.run.sandbox.name, invocation.call.id)


async def _create_fork(invocation: Invocation) -> None:
    run = invocation.run
    try:
        await run.sandbox.fork(_fork_name(invocation), labels={forks.LABEL: run.root_id})
    except ConflictError as error:
        if error.code != "name_taken":  # a taken name means that an earlier run of this call made the fork
            raise


async def _delete_fork(invocation: Invocation) -> None:
    if invocation.call.input.get("fork") and invocation.run.sandbox_if_any:
        with suppress(SandboxdError):
            async with AsyncClient.of(invocation.run.sandbox) as client:
                await (await client.sandbox(_fork_name(invocation), create=False)).delete()
