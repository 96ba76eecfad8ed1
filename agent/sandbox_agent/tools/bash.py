"""The `bash` tool, with our own definition or with Anthropic's."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic import Field

from sandboxd import ExecResult, NotFoundError, SandboxdError

from ..context import ContextT_contra, RunContext
from ..errors import Stop, check_amount
from ..history.entries import Facts, Json, Note
from ..hooks import NeedsApproval
from ..runner.outcomes import INTERRUPTED, MAX_RESULT_BYTES, Outcome
from ..runner.state import Invocation, Run, Tool
from ..runner.updates import note_session
from .command import MAX_OUTPUT, UNREACHABLE, Command, CommandResult
from .inputs import Input, define_tool, parse_input
from .requests import Requests
from .terminal_text import plain_text

MAX_TIMEOUT = 24 * 3600
SIGKILL_EXIT = 137
COMMAND_ID_LIFETIME = timedelta(hours=23)  # the sandbox remembers a command's id for 24 hours

DESCRIPTION = f"""\
Run a command with bash in your sandbox, a Linux computer whose files persist.
- The directory, variables and functions carry over to later calls. Shell options and jobs do not.
- {{order}}
- There is no terminal, and stdin is empty. Start a server with &, and send its output to a file.
- After `timeout` seconds ({{timeout:g}} by default) the command and all that it started are killed.
- Of output over {MAX_RESULT_BYTES} bytes you get the start, the end, and the path of a file with the rest."""
CONCURRENT = (
    "Calls in one reply run at the same time. Chain steps that depend on each other in one command, with &&."
)
SEQUENTIAL = "Calls in one reply run one after another, even if one fails."
TRUNCATED = f"The middle of the output is lost: at most {MAX_OUTPUT >> 20} MiB of a stream are kept."


class _Input(Input):
    command: str = Field(min_length=1, description="The text for bash.")
    timeout: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT, description="In seconds.")


class _InputWithRestart(_Input):
    restart: bool | None = None


class Bash(Tool[ContextT_contra]):
    """Runs commands in the sandbox. `timeout`, in seconds, applies to the calls that give none."""

    name = "bash"
    _needs_sandbox = True
    _input_model = _Input

    def __init__(
        self,
        *,
        timeout: float = 300,
        sequential: bool = False,
        needs_approval: NeedsApproval[ContextT_contra] = False,
    ) -> None:
        check_amount(timeout, "timeout")
        self._timeout = timeout
        self.sequential = sequential
        self.needs_approval = needs_approval

    def _definition(self) -> Json:
        order = SEQUENTIAL if self.sequential else CONCURRENT
        return define_tool(self.name, DESCRIPTION.format(order=order, timeout=self._timeout), _Input)

    async def _run(self, invocation: Invocation) -> Outcome:
        return await self._execute(invocation, join_only=False)

    async def _resume(self, invocation: Invocation) -> Outcome:
        """Rejoin the command by its id.

        The earlier run may have died before it sent the command. Sending it now is safe only if the sandbox
        cannot have forgotten the id, since the id is what prevents a second execution.
        """
        assert invocation.started
        same_session = invocation.started.session == invocation.run.workspace.session
        remembered = same_session and datetime.now(UTC) - invocation.started.at < COMMAND_ID_LIFETIME
        return await self._execute(invocation, join_only=not remembered)

    async def _abandon(self, invocation: Invocation) -> Outcome:
        with suppress(SandboxdError):
            info = await invocation.run.sandbox.signal(invocation.call.id, "SIGKILL")
            killed_by_us = info.exit_code == SIGKILL_EXIT and not (info.timed_out or info.out_of_memory)
            if info.state == "finished" and not killed_by_us:
                return _to_outcome(info)
            return Outcome("The run was interrupted, and this command killed.", True, _output(info))
        return INTERRUPTED

    async def _execute(self, invocation: Invocation, *, join_only: bool) -> Outcome:
        """Run or rejoin the command. If `join_only`, it is only rejoined, and never started."""
        run, call = invocation.run, invocation.call
        parsed = parse_input(call, self._input_model)
        requests = Requests(invocation)
        command = Command(run.sandbox, call.id, invocation.emit_output, requests.serve, join_only)
        shell = run.conversation.facts.current_shell(_original_shell(run))
        try:
            result = await command.run(parsed.command, shell, parsed.timeout or self._timeout)
        except SandboxdError as error:
            if run.callbacks.raised(error):
                raise
            if isinstance(error, UNREACHABLE) or error.code == "sandbox_not_found":
                raise Stop("sandbox_error", error.detail) from error  # more rounds would only cost money
            if isinstance(error, NotFoundError):
                return INTERRUPTED
            return Outcome(f"The sandbox gave no result. {error.detail}", is_error=True)
        if result.exit_code is None:
            return INTERRUPTED
        if not join_only and isinstance(result, ExecResult):  # a rejoined command's session may be long over
            await note_session(run, result.session)
        outcome, previews = _to_outcome(result), requests.actions.previews
        summary = " ".join(
            [outcome.summary, *(f"The link to port {port} is {link}" for port, link in previews.items())]
        )
        return replace(outcome, summary=summary, media=requests.actions.media, previews=previews)


class AnthropicBash(Bash[ContextT_contra]):
    """The bash tool that the models were trained on. It has no `timeout`, and its calls run in order."""

    _input_model = _InputWithRestart

    def __init__(
        self, *, timeout: float = 2400, needs_approval: NeedsApproval[ContextT_contra] = False
    ) -> None:
        super().__init__(timeout=timeout, sequential=True, needs_approval=needs_approval)

    def _definition(self) -> Json:
        return {"type": "bash_20250124", "name": self.name}

    async def _execute(self, invocation: Invocation, *, join_only: bool) -> Outcome:
        run, call = invocation.run, invocation.call
        if call.input.get("restart") is True:
            run.log.add(Note(facts=Facts.of_restarted_shell(_original_shell(run), f"agent-{call.id}")))
            return Outcome("The shell has been restarted.")
        return await super()._execute(invocation, join_only=join_only)


def _original_shell(run: Run) -> str:
    """Return the name of the shell that the conversation uses until the model restarts it."""
    return run.context.shell or f"agent-{run.conversation.key}"


def _to_outcome(result: CommandResult) -> Outcome:
    notes = [f"Exit code {result.exit_code}."]
    if result.timed_out:
        notes.append("It timed out and was killed. Allow it longer, or run it in the background.")
    if result.out_of_memory:
        notes.append("The sandbox ran out of memory, and a process was killed.")
    if result.truncated:
        notes.append(TRUNCATED)
    summary = " ".join(notes + result.notices)
    return Outcome(summary, result.exit_code != 0, _output(result), exit_code=result.exit_code)


def _output(result: CommandResult) -> str:
    streams = (plain_text(result.stdout), f"[stderr]\n{plain_text(result.stderr)}" if result.stderr else "")
    return "\n".join(stream.removesuffix("\n") for stream in streams if stream)


bash: Tool[RunContext] = Bash()
