"""The `sandbox-agent` command."""

import asyncio
import json
import signal
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

from sandboxd import AsyncClient, SandboxdError

from .agent import DEFAULT_LIMITS, DEFAULT_MODEL, Agent
from .context import RunContext
from .display import Display
from .errors import AgentError, check_name, check_text
from .limits import Limits
from .model import default_client
from .results import RunResult, Usage

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def commands() -> None:
    """An agent that works in a sandboxd sandbox."""


@app.command()
def run(
    name: Annotated[str, typer.Argument(help="The sandbox. It is created if there is none of this name.")],
    task: Annotated[str, typer.Argument(help="What the agent should do.")],
    model: Annotated[str, typer.Option(help="The model's name.")] = DEFAULT_MODEL,
    max_rounds: Annotated[
        int | None, typer.Option(help="Stop after this many replies of the model.")
    ] = DEFAULT_LIMITS.max_rounds,
    max_time: Annotated[
        float | None, typer.Option(help="Stop after this many seconds.")
    ] = DEFAULT_LIMITS.max_time,
    shell: Annotated[
        str | None, typer.Option(help="Work in this named shell, with its directory and variables.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Do one task, showing the work. Exits 0 only if the model completes it."""
    display = Display(text_to_stdout=not as_json)
    status, detail = "interrupted", "Interrupted before the run began."
    try:
        limits = Limits(max_rounds=max_rounds, max_time=max_time)
        asyncio.run(_work(name, task, model, limits, shell, display))
    except (AgentError, SandboxdError) as error:
        status, detail = "not_started", str(error)
    except (asyncio.CancelledError, KeyboardInterrupt):
        pass  # a run that had begun has told the display how it ended
    if not (result := display.result):
        display.line(detail, "red")
        result = RunResult(status=status, text="", detail=detail, conversation="", rounds=0, usage=Usage())
    if as_json:
        print(json.dumps(asdict(result)))
    raise typer.Exit({"completed": 0, "interrupted": 130}.get(result.status, 1))


async def _work(
    name: str, task: str, model: str, limits: Limits, shell: str | None, display: Display
) -> None:
    if this := asyncio.current_task():
        with suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this.cancel)
    # All that can be refused comes first, so that a mistake leaves no sandbox behind.
    check_text(task, "task")
    if shell is not None:
        check_name(shell, "shell name")
    async with default_client() as model_client, AsyncClient() as client:
        agent = Agent(model=model, limits=limits, client=model_client)
        sandbox = await client.sandbox(name)
        if sandbox.created:
            display.line(f"Created sandbox {name}.", "dim")
        await agent._run(task, RunContext(sandbox, shell=shell), None, display)


def main() -> None:
    app()
