"""The `bash` tool, in our own definition and in Anthropic's."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import Field

from sandboxd import (
    AtCapacityError,
    CommandInfo,
    ConnectionFailedError,
    ExecResult,
    NotFoundError,
    SandboxdError,
    UnauthorizedError,
    UnavailableError,
)

from ..context import ContextT_contra, RunContext
from ..errors import Stop, check_amount
from ..history import entries
from ..prompt.system import note_session
from .base import INTERRUPTED, MAX_RESULT_BYTES, Input, Invocation, NeedsApproval, Outcome, Tool, define
from .command import MAX_OUTPUT, Command

MAX_TIMEOUT = 24 * 3600
COMMAND_ID_LIFETIME = timedelta(hours=23)  # the sandbox knows a command's id for a day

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


class _Input(Input):
    command: str = Field(min_length=1, description="The text for bash.")
    timeout: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT, description="In seconds.")


class _InputWithRestart(_Input):
    restart: bool | None = None


class Bash(Tool[ContextT_contra]):
    """`timeout` is for commands that name none."""

    name = "bash"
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

    def _definition(self) -> entries.Json:
        order = SEQUENTIAL if self.sequential else CONCURRENT
        return define(self.name, DESCRIPTION.format(order=order, timeout=self._timeout), _Input)

    async def _run(self, invocation: Invocation) -> Outcome:
        return await self._execute(invocation, started=False)

    async def _resume(self, invocation: Invocation) -> Outcome:
        """Join the command by its id. It may be started only where that id cannot have been forgotten."""
        assert invocation.started
        same_session = invocation.started.session == invocation.run.workspace.session
        remembered = same_session and datetime.now(UTC) - invocation.started.at < COMMAND_ID_LIFETIME
        return await self._execute(invocation, started=not remembered)

    async def _abandon(self, invocation: Invocation) -> Outcome:
        with suppress(SandboxdError):
            info = await invocation.run.sandbox.signal(invocation.id, "SIGKILL")
            if info.state == "finished" and (info.exit_code != 137 or info.timed_out or info.out_of_memory):
                return _to_outcome(info)
            return Outcome("The run was interrupted, and this command killed.", True, _output(info))
        return INTERRUPTED

    async def _execute(self, invocation: Invocation, *, started: bool) -> Outcome:
        if isinstance(parsed := invocation.parse(self._input_model), Outcome):
            return parsed
        command = Command(invocation.run.sandbox, invocation.id, invocation.emit_output, started)
        shell = invocation.run.conversation.facts.get(_shell_fact(invocation), _original_shell(invocation))
        try:
            result = await command.run(parsed.command, shell, parsed.timeout or self._timeout)
        except SandboxdError as error:
            unreachable = ConnectionFailedError | UnauthorizedError | UnavailableError | AtCapacityError
            if isinstance(error, unreachable) or error.code == "sandbox_not_found":
                raise Stop("sandbox_error", error.detail) from error  # more rounds would only cost money
            if isinstance(error, NotFoundError):
                return INTERRUPTED
            return Outcome(f"The sandbox gave no result. {error.detail}", is_error=True)
        if result.exit_code is None:
            return INTERRUPTED
        if not started and isinstance(result, ExecResult):  # or it may be of a session that is long over
            await note_session(invocation.run, result.session)
        return _to_outcome(result)


class AnthropicBash(Bash[ContextT_contra]):
    """The bash tool that the models were trained on. It has no `timeout`, and its calls run in order."""

    _input_model = _InputWithRestart

    def __init__(
        self, *, timeout: float = 2400, needs_approval: NeedsApproval[ContextT_contra] = False
    ) -> None:
        super().__init__(timeout=timeout, sequential=True, needs_approval=needs_approval)

    def _definition(self) -> entries.Json:
        return {"type": "bash_20250124", "name": self.name}

    async def _execute(self, invocation: Invocation, *, started: bool) -> Outcome:
        if invocation.call.input.get("restart") is True:
            invocation.run.log.add(entries.Note(facts={_shell_fact(invocation): f"agent-{invocation.id}"}))
            return Outcome("The shell has been restarted.")
        return await super()._execute(invocation, started=started)


def _original_shell(invocation: Invocation) -> str:
    return invocation.run.context.shell or f"agent-{invocation.run.conversation.key}"


def _shell_fact(invocation: Invocation) -> str:
    return f"shell in place of {_original_shell(invocation)}"


def _to_outcome(result: ExecResult | CommandInfo) -> Outcome:
    notes = [f"Exit code {result.exit_code}."]
    if result.timed_out:
        notes.append("It timed out and was killed. Allow it longer, or run it in the background.")
    if result.out_of_memory:
        notes.append("The sandbox ran out of memory, and a process was killed.")
    if result.truncated:
        notes.append(
            f"The middle of the output is lost: at most {MAX_OUTPUT >> 20} MiB of a stream are kept."
        )
    summary = " ".join(notes + result.notices)
    return Outcome(summary, result.exit_code != 0, _output(result), exit_code=result.exit_code)


def _output(result: ExecResult | CommandInfo) -> str:
    streams = (result.stdout, result.stderr and f"[stderr]\n{result.stderr}")
    return "\n".join(stream.removesuffix("\n") for stream in streams if stream)


bash: Tool[RunContext] = Bash()
