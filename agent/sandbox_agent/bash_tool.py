"""The `bash` tool: what the model is told of it, and of each command's result."""

from anthropic.types import ToolParam
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sandboxd import ConnectionFailedError, ExecResult, SandboxdError, UnauthorizedError, UnavailableError

from .command import Command
from .context import RunContext
from .errors import Stop
from .tools import Call, Outcome, Tool

DEFAULT_TIMEOUT = 300
MAX_OUTPUT = 16_000  # bytes of each stream

DESCRIPTION = f"""\
Run a command with bash in your sandbox, a Linux computer whose files persist.
- The directory, variables and functions carry over to later calls. Shell options and jobs do not.
- Calls in one reply run at the same time. Chain steps that depend on each other in one command, with &&.
- There is no terminal, and stdin is empty. Start a server with &, and send its output to a file.
- After `timeout` seconds ({DEFAULT_TIMEOUT} by default) the command and all that it started are killed.
- Of output over {MAX_OUTPUT} bytes you get the start and the end."""


class BashInput(BaseModel):
    model_config = ConfigDict(extra="forbid")

    command: str = Field(min_length=1, description="The text for bash.")
    timeout: float | None = Field(default=None, gt=0, le=24 * 3600, description="In seconds.")


class Bash(Tool[RunContext]):
    name = "bash"

    def _definition(self) -> ToolParam:
        return {"name": self.name, "description": DESCRIPTION, "input_schema": BashInput.model_json_schema()}

    async def _run(self, call: Call, context: RunContext) -> Outcome:
        try:
            asked = BashInput.model_validate(call.input)
        except ValidationError as error:
            faults = "; ".join(f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}" for e in error.errors())
            return Outcome(f"Not run. {faults}.", is_error=True)
        timeout = asked.timeout or DEFAULT_TIMEOUT
        command = Command(context.sandbox, call.key, call.show)
        try:
            result = await command.run(asked.command, context.shell or call.shell, timeout, MAX_OUTPUT)
        except SandboxdError as error:
            out_of_reach = isinstance(error, ConnectionFailedError | UnauthorizedError | UnavailableError)
            if out_of_reach or error.code == "sandbox_not_found":
                raise Stop("sandbox_error", error.detail) from error  # more rounds would only cost money
            return Outcome(f"The sandbox gave no result. {error.detail}", is_error=True)
        return _describe(result, timeout)


def _describe(result: ExecResult, timeout: float) -> Outcome:
    notes = [f"Exit code {result.exit_code}."]
    if result.timed_out:
        notes.append(f"It timed out after {timeout:g} s and was killed. Give a longer `timeout` if need be.")
    if result.out_of_memory:
        notes.append("The sandbox ran out of memory, and a process was killed.")
    if result.truncated:
        notes.append("The middle of the output was cut. To see it, write it to a file and read parts.")
    streams = (result.stdout, result.stderr and f"[stderr]\n{result.stderr}")
    output = "\n".join(stream.removesuffix("\n") for stream in streams if stream)
    return Outcome(" ".join(notes + result.notices), is_error=result.exit_code != 0, output=output)


bash: Tool[RunContext] = Bash()
