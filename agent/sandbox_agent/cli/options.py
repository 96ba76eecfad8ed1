"""The options that `run`, `chat` and `serve` share, and the agent that they describe."""

import os
import pkgutil
import shlex
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sandboxd import units

from ..agent import Agent
from ..context import RunContext
from ..errors import AgentError, NoPriceError
from ..hooks import Effort, NeedsApproval
from ..limits import Limits, Summarize
from ..model.clients import default_client
from ..model.prices import Price, Prices
from ..runner.state import Tool
from ..tools.bash import Bash
from ..tools.handoff import Handoff
from ..tools.search import WebSearch
from ..tools.task import Task


class ExtraTool(StrEnum):
    task = "task"
    handoff = "handoff"
    web_search = "web_search"


Name = Annotated[str, typer.Argument(help="The sandbox. It is created if there is none of this name.")]
Conversation = Annotated[str | None, typer.Option(metavar="ID", help="Start or continue this conversation.")]
Continue = Annotated[
    bool, typer.Option("--continue", "-c", help="Continue the sandbox's latest conversation.")
]
ModelName = Annotated[str, typer.Option(help="The model's name.")]
MaxRounds = Annotated[str, typer.Option(metavar="N|none", help="Stop after this many replies of the model.")]
MaxCost = Annotated[str, typer.Option(metavar="USD|none", help="Stop once this much is spent.")]
MaxTime = Annotated[str, typer.Option(metavar="DURATION|none", help="Stop after this long.")]
PriceText = Annotated[
    str | None,
    typer.Option("--price", metavar="IN,OUT[,READ[,WRITE]]", help="The price, in USD per million tokens."),
]
Shell = Annotated[
    str | None, typer.Option(help="Work in this named shell, with its directory and variables.")
]
Ask = Annotated[bool, typer.Option("--ask", help="Have each command wait for approval.")]
Tools = Annotated[list[ExtraTool] | None, typer.Option("--tool", help="Turn on another tool. Repeatable.")]
Skills = Annotated[
    list[Path] | None, typer.Option(metavar="DIR", help="A skill's folder, or a folder of them.")
]
SummarizeAfter = Annotated[
    int | None, typer.Option(metavar="TOKENS", help="Summarize a thread at this size.")
]
EffortLevel = Annotated[Effort | None, typer.Option(help="How hard the model thinks.")]
AgentName = Annotated[
    str | None, typer.Option("--agent", metavar="MODULE:NAME", help="Use an Agent that your code defines.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

AGENT_OPTIONS = {"model", "price", "max_rounds", "max_cost", "max_time", "summarize_after"}
AGENT_OPTIONS |= {"tools", "skills", "ask", "effort"}
RESUME_OPTIONS = AGENT_OPTIONS | {"shell", "agent_name"}


def parse_limits(rounds: str, cost: str, time: str) -> Limits:
    def number(text: str, flag: str, parse: Callable[[str], Any], what: str) -> Any:
        try:
            return None if units.means_no_limit(text) else parse(text)
        except ValueError:
            raise AgentError(f"{flag} takes {what} or `none`, not {text!r}.") from None

    return Limits(
        max_rounds=number(rounds, "--max-rounds", int, "a whole number"),
        max_cost=number(cost, "--max-cost", lambda text: float(text.removeprefix("$")), "a number"),
        max_time=number(time, "--max-time", units.parse_duration, "seconds, a duration such as 30m,"),
    )


def make_agent(
    model: str,
    limits: Limits,
    price: str | None,
    ask: NeedsApproval[RunContext],
    extras: list[ExtraTool] | None,
    skills: list[Path] | None,
    summarize_after: int | None,
    effort: Effort | None,
) -> Agent:
    """Build the agent. The key and the price are checked here, so that a mistake creates no sandbox."""
    client, prices = default_client(), {model: _parse_price(price)} if price else {}
    if limits.max_cost and not Prices(prices, "anthropic").knows(model):
        raise NoPriceError(model)
    available: dict[str, Tool] = {tool.name: tool for tool in (Task(), Handoff(), WebSearch())}
    extra_tools = [available[extra] for extra in ExtraTool if extra in (extras or ())]
    return Agent(
        model=model,
        limits=limits,
        prices=prices,
        tools=[Bash(needs_approval=ask), *extra_tools],
        skills=skills or (),
        summarize=None if summarize_after is None else Summarize(after_tokens=summarize_after),
        effort=effort,
        client=client,
    )


def import_agent(context: typer.Context, name: str) -> Agent:
    """Return the Agent that --agent names. The module is looked for in the current directory first."""
    for option in context.command.params:
        if option.name in AGENT_OPTIONS and context.params[option.name] not in (None, (), [], option.default):
            raise AgentError(f"{option.opts[0]} does not go with --agent. Set it where the agent is defined.")
    module, _, attribute = name.partition(":")
    if not attribute:
        raise AgentError(f"--agent takes MODULE:NAME, such as app:agent for `agent` in app.py, not {name!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        agent = pkgutil.resolve_name(
            f"{os.path.normpath(module).removesuffix('.py').replace('/', '.')}:{attribute}"
        )
    except (ImportError, AttributeError, ValueError) as error:
        raise AgentError(f"Cannot load {name}: {error}.") from error
    if not isinstance(agent, Agent):
        raise AgentError(f"{name} is not an Agent. Its type is {type(agent).__name__}.")
    return agent


def resume_command(context: typer.Context) -> str:
    """Return the command line that continues with the same agent, except for --conversation.

    The agent's options are not stored with a conversation, so they must be given again.
    """
    words = ["sandbox-agent", str(context.info_name), context.params["name"]]
    for option in context.command.params:
        value = context.params.get(str(option.name))
        if option.name in RESUME_OPTIONS and value not in (None, option.default):
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return shlex.join(words)


def _parse_price(text: str) -> Price:
    try:
        return Price(*map(float, text.replace("$", "").split(",", 3)))
    except (ValueError, TypeError):
        message = f"--price takes two to four numbers, such as 2,10 or 2,10,0.1,2.5, not {text!r}."
        raise AgentError(message) from None
