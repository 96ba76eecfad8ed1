"""The `task` tool. A subagent is a conversation of its own, so it is as durable as its parent."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from pydantic import Field

from sandboxd import AsyncClient, AsyncSandbox, Client, ConflictError, SandboxdError

from ..blocking import invoke
from ..context import ContextT_contra
from ..errors import Stop
from ..events import Subagent
from ..history import forks
from ..history.entries import Json
from ..history.log import Log
from ..prompt import workspace
from ..prompt.instructions import SUBAGENT
from ..runner import turn
from ..runner.output import Output
from ..runner.report import account
from ..runner.state import Run
from ..runner.tool_calls import abandon_calls
from .base import INTERRUPTED, Call, Input, NeedsApproval, Outcome, Tool, Waiting, define

DESCRIPTION = """\
Give a self-contained task to a subagent, which has your tools and none of this conversation. You get only \
its final summary, so use it for work that would fill your context. Several calls in one reply run at the \
same time, and all draw on your limits."""


class _Asked(Input):
    prompt: str = Field(pattern=r"\S", description="All that it needs to know, and what to report.")
    fork: bool = Field(
        default=False,
        description="Experiment in a copy of the sandbox, which is then deleted with all its files.",
    )


class Task(Tool[ContextT_contra]):
    """`model` is for the subagents; by default that of the run."""

    name = "task"

    def __init__(
        self, *, model: str | None = None, needs_approval: NeedsApproval[ContextT_contra] = False
    ) -> None:
        self.model = model
        self.needs_approval = needs_approval

    def _definition(self) -> Json:
        return define(self.name, DESCRIPTION, _Asked)

    async def _run(self, call: Call) -> Outcome:
        if isinstance(asked := call.parse(_Asked), Outcome):
            return asked
        try:
            async with self._subagent(call, asked.fork) as run:
                await turn.begin(run, None if run.conversation.turns else asked.prompt)
                result = await turn.conclude(run, None)  # the parent's clock covers it
        except SandboxdError as error:
            if call.run.callbacks.raised(error):
                raise
            await _delete_fork(call)
            return Outcome(f"The subagent could not work. {error.detail}", is_error=True)
        if result.status == "needs_approval":
            raise Waiting(result.pending)
        if result.status in ("sandbox_error", "storage_error"):
            raise Stop(result.status, str(result.detail))
        await _delete_fork(call)
        call.run.conversation.sources |= run.conversation.sources
        return Outcome("", is_error=result.status != "completed", output=result.text)

    async def _resume(self, call: Call) -> Outcome:
        async with _open_log(call) as log:
            done = log.conversation.answer if log.conversation.status == "completed" else None
        if done is None:
            return await self._run(call)
        await _delete_fork(call)  # it may be gone already, and must not be made again
        return Outcome("", output=done)

    async def _abandon(self, call: Call) -> Outcome:
        if call.public.input.get("fork"):
            await _delete_fork(call)
            return Outcome("The run was interrupted, and the subagent's copy of the sandbox deleted.", True)
        with suppress(SandboxdError):
            async with self._subagent(call, fork=False) as run:
                if run.conversation.open_calls:
                    run.workspace = await workspace.read(run.sandbox, run.definition.skills, memory=False)
                    await abandon_calls(run, "the run ended first.")
                return replace(
                    INTERRUPTED,
                    output=account(run.conversation, "interrupted", "The subagent was cut short."),
                )
        return INTERRUPTED

    @asynccontextmanager
    async def _subagent(self, call: Call, fork: bool) -> AsyncIterator[Run]:
        parent = call.run
        tools = {name: tool for name, tool in parent.definition.tools.items() if not isinstance(tool, Task)}
        async with AsyncExitStack() as stack:
            log = await stack.enter_async_context(_open_log(call))
            sandbox, context = parent.sandbox, replace(parent.context, shell=None)
            if fork:
                if not log.conversation.turns:
                    await _fork(call)
                client = await stack.enter_async_context(AsyncClient.of(sandbox))
                sandbox = await client.sandbox(_fork_name(call), create=False)
                if isinstance(context.sandbox, AsyncSandbox):
                    context = replace(context, sandbox=sandbox)
                else:  # custom tools get the kind of handle that they were written for
                    blocking = stack.enter_context(Client.of(sandbox))
                    context = replace(
                        context, sandbox=await invoke(blocking.sandbox, sandbox.name, create=False)
                    )
            yield replace(
                parent,
                definition=replace(
                    parent.definition, tools=tools, output=Output(), prepare_step=None, undo_window=None
                ),
                instructions=f"{parent.instructions}\n\n{SUBAGENT}",
                model_name=self.model or parent.model_name,
                context=context,
                sandbox=sandbox,
                log=log,
                emit=lambda event: parent.emit(Subagent(call.public, event)),
            )


def conversation_of(call_id: str) -> str:
    return f"task-{call_id}"


def _open_log(call: Call) -> AbstractAsyncContextManager[Log]:
    run = call.run
    return Log.open(
        run.definition.conversations._database, conversation_of(call.id), run.sandbox.name, run.root
    )


def _fork_name(call: Call) -> str:
    return forks.name(call.run.sandbox.name, call.id)


async def _fork(call: Call) -> None:
    try:
        await call.run.sandbox.fork(_fork_name(call), labels={forks.LABEL: call.run.root})
    except ConflictError as error:
        if error.code != "name_taken":  # by an earlier run of this same call
            raise


async def _delete_fork(call: Call) -> None:
    if call.public.input.get("fork"):
        with suppress(SandboxdError):
            async with AsyncClient.of(call.run.sandbox) as client:
                await (await client.sandbox(_fork_name(call), create=False)).delete()
