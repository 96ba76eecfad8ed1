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
from ..prompt.system import tell_session
from .base import INTERRUPTED, MAX_SHOWN, Call, Input, NeedsApproval, Outcome, Tool, define
from .command import MAX_KEPT, Command

MAX_TIMEOUT = 24 * 3600
JOURNAL_LASTS = timedelta(hours=23)  # the sandbox knows a command's id for a day

DESCRIPTION = f"""\
Run a command with bash in your sandbox, a Linux computer whose files persist.
- The directory, variables and functions carry over to later calls. Shell options and jobs do not.
- {{order}}
- There is no terminal, and stdin is empty. Start a server with &, and send its output to a file.
- After `timeout` seconds ({{timeout:g}} by default) the command and all that it started are killed.
- Of output over {MAX_SHOWN} bytes you get the start, the end, and the path of a file with the rest."""
AT_ONCE = (
    "Calls in one reply run at the same time. Chain steps that depend on each other in one command, with &&."
)
IN_ORDER = "Calls in one reply run one after another, even if one fails."


class _Asked(Input):
    command: str = Field(min_length=1, description="The text for bash.")
    timeout: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT, description="In seconds.")


class _AskedOrRestart(_Asked):
    restart: bool | None = None


class Bash(Tool[ContextT_contra]):
    """`timeout` is for commands that name none."""

    name = "bash"
    _input = _Asked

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
        order = IN_ORDER if self.sequential else AT_ONCE
        return define(self.name, DESCRIPTION.format(order=order, timeout=self._timeout), _Asked)

    async def _run(self, call: Call) -> Outcome:
        return await self._execute(call, started=False)

    async def _resume(self, call: Call) -> Outcome:
        """Join the command by its id. It may be started only where that id cannot have been forgotten."""
        assert call.started
        same_session = call.started.session == call.run.workspace.session
        remembered = same_session and datetime.now(UTC) - call.started.at < JOURNAL_LASTS
        return await self._execute(call, started=not remembered)

    async def _abandon(self, call: Call) -> Outcome:
        with suppress(SandboxdError):
            info = await call.run.sandbox.signal(call.id, "SIGKILL")
            if info.state == "finished" and (info.exit_code != 137 or info.timed_out or info.out_of_memory):
                return _describe(info)
            return Outcome("The run was interrupted, and this command killed.", True, _output(info))
        return INTERRUPTED

    async def _execute(self, call: Call, *, started: bool) -> Outcome:
        if isinstance(asked := call.parse(self._input), Outcome):
            return asked
        command = Command(call.run.sandbox, call.id, call.show, started)
        shell = call.run.conversation.facts.get(_shell_fact(call), _first_shell(call))
        try:
            result = await command.run(asked.command, shell, asked.timeout or self._timeout)
        except SandboxdError as error:
            out_of_reach = ConnectionFailedError | UnauthorizedError | UnavailableError | AtCapacityError
            if isinstance(error, out_of_reach) or error.code == "sandbox_not_found":
                raise Stop("sandbox_error", error.detail) from error  # more rounds would only cost money
            if isinstance(error, NotFoundError):
                return INTERRUPTED
            return Outcome(f"The sandbox gave no result. {error.detail}", is_error=True)
        if result.exit_code is None:
            return INTERRUPTED
        if not started and isinstance(result, ExecResult):  # or it may be of a session that is long over
            await tell_session(call.run, result.session)
        return _describe(result)


class AnthropicBash(Bash[ContextT_contra]):
    """The bash tool that the models were trained on. It has no `timeout`, and its calls run in order."""

    _input = _AskedOrRestart

    def __init__(
        self, *, timeout: float = 2400, needs_approval: NeedsApproval[ContextT_contra] = False
    ) -> None:
        super().__init__(timeout=timeout, sequential=True, needs_approval=needs_approval)

    def _definition(self) -> entries.Json:
        return {"type": "bash_20250124", "name": self.name}

    async def _execute(self, call: Call, *, started: bool) -> Outcome:
        if call.public.input.get("restart") is True:
            call.run.log.add(entries.Note(facts={_shell_fact(call): f"agent-{call.id}"}))
            return Outcome("The shell has been restarted.")
        return await super()._execute(call, started=started)


def _first_shell(call: Call) -> str:
    return call.run.context.shell or f"agent-{call.run.conversation.key}"


def _shell_fact(call: Call) -> str:
    return f"shell in place of {_first_shell(call)}"


def _describe(result: ExecResult | CommandInfo) -> Outcome:
    notes = [f"Exit code {result.exit_code}."]
    if result.timed_out:
        notes.append("It timed out and was killed. Allow it longer, or run it in the background.")
    if result.out_of_memory:
        notes.append("The sandbox ran out of memory, and a process was killed.")
    if result.truncated:
        notes.append(f"The middle of the output is lost: at most {MAX_KEPT >> 20} MiB of a stream are kept.")
    summary = " ".join(notes + result.notices)
    return Outcome(summary, result.exit_code != 0, _output(result), exit_code=result.exit_code)


def _output(result: ExecResult | CommandInfo) -> str:
    streams = (result.stdout, result.stderr and f"[stderr]\n{result.stderr}")
    return "\n".join(stream.removesuffix("\n") for stream in streams if stream)


bash: Tool[RunContext] = Bash()
