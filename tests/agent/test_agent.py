"""The public surface, and what it makes of bad arguments."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import anthropic
import pytest
from pydantic import BaseModel, Field

import sandbox_agent
from sandbox_agent import Agent, AgentError, Conversations, Limits, Price, RunContext, WebSearch, bash, tool
from tests.agent.helpers import sleeping
from tests.support import model as scripted
from tests.support.model import Reply, thinking


def test_the_public_names():
    assert " ".join(sorted(sandbox_agent.__all__)) == (
        "Agent AgentError AnthropicBash Ask Attachment Bash CallSettings ClearResults "
        "ConversationBusyError "
        "ConversationInfo ConversationNotFoundError Conversations DEFAULT_INSTRUCTIONS Deny Event Handoff "
        "Hooks Limits Location NO_SANDBOX NoPriceError NoTurnError Price RunContext RunResult "
        "SandboxUsedError Source Step "
        "StepChanges StorageError Summarize Task Tool ToolCall ToolError ToolResult UndoResult Usage "
        "WebSearch bash events tool"
    )


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (lambda *_: Limits(max_rounds=0), "max_rounds"),
        (lambda *_: Limits(max_time=float("nan")), "max_time"),
        (lambda *_: Limits(max_cost=-1), "max_cost"),
        (lambda *_: Price(-1, 2), "price"),
        (lambda *_: Conversations("mysql://x"), "SQLite file or a PostgreSQL"),
        (lambda *_: Agent(output_type=dict[str, int]), "fixed keys"),
        (lambda *_: Agent(skills=["/no/such"]), "/no/such"),
        (lambda *_: WebSearch(allowed_domains="example.com"), "as a list"),
        (lambda *_: tool(lambda x: x, name="f"), "docstring"),
        (
            lambda *_: tool(lambda x: x, name="f", description="d"),
            "`x` of the tool f must be named and typed",
        ),
        (lambda agent, box: agent.run_sync(context=RunContext(box)), "Give a task"),
        (lambda agent, box: agent.run_sync(context=RunContext(box), conversation="c"), "no conversation"),
        (lambda agent, box: agent.run_sync("Hi.", context=RunContext(box), options={}), "takes no options"),
        (lambda *_: Agent(max_tokens=0), "max_tokens"),
        (lambda *_: Agent(instructions=""), "instructions"),
        (lambda *_: Agent(tools=[bash, bash]), "each name once"),
        (lambda *_: Agent(tools=[print]), "only Tool"),
        (lambda *_: RunContext("nico"), "is a str"),
        (lambda _, box: RunContext(box, shell="a b"), "shell name"),
        (lambda agent, box: agent.run_sync(" ", context=RunContext(box)), "not empty"),
        (lambda agent, box: agent.run_sync("\udcff", context=RunContext(box)), "UTF-8"),
        (lambda agent, box: agent.run_sync("Hi.", context=box), "RunContext"),
        (
            lambda agent, box: agent.run_sync("Hi.", context=RunContext(box), conversation=""),
            "conversation id",
        ),
    ],
)
def test_a_bad_argument_is_named(model, idle_box, mistake, why):
    with pytest.raises(AgentError, match=why):
        mistake(Agent(client=model.client()), idle_box)
    assert model.requests == []


def test_a_blocking_client_is_refused(model):
    with pytest.raises(AgentError, match="AsyncAnthropic"):
        Agent(client=model.client(anthropic.Anthropic))


def test_without_a_client_the_environment_gives_one(model, idle_box, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    model.script("Hello.")
    agent = Agent(
        model="local-model",
        instructions="Be brief.",
        tools=[],
        max_tokens=99,
        limits=Limits(max_cost=None),
    )
    result = agent.run_sync("Hi.", context=RunContext(idle_box))
    assert (result.text, result.output, result.usage.cost) == ("Hello.", "Hello.", None)
    [sent] = model.requests
    assert (sent["model"], sent["max_tokens"], sent["system"][0]["text"]) == (
        "local-model",
        99,
        "Be brief.",
    )
    assert "tools" not in sent


class Size(BaseModel):
    files: int = Field(ge=0)


def test_an_answer_is_validated_and_corrected(run, model, idle_box):
    result = run(idle_box, '{"files": -1}', '{"files": 3}', output_type=Size)
    assert (result.status, result.output) == ("completed", Size(files=3))
    assert "`files`" in model.told
    assert model.requests[0]["output_config"]["format"]["schema"]["required"] == ["files"]
    result = run(idle_box, "No.", "No.", "No.", output_type=Size)
    assert (result.status, result.output) == ("invalid_output", None)


def test_stream_yields_typed_events(new_agent, model, idle_box):
    model.script(Reply(thinking("Hm."), "Looking.", scripted.bash("echo hi")), "Done.")

    async def collect():
        return [event async for event in new_agent().stream("Go.", context=RunContext(idle_box))]

    events = asyncio.run(collect())
    kinds = "thinking thinking text text usage tool_start tool_output tool_end text text usage finish"
    assert [event.type for event in events] == kinds.split()
    assert (events[6].delta, events[7].exit_code, events[7].call) == ("hi\n", 0, events[5].call)
    assert events[-2].total == events[-1].result.usage == events[4].usage + events[-2].usage


def test_closing_a_stream_ends_its_run_and_command(new_agent, model, idle_box):
    model.script(scripted.bash("echo up; sleep 611"))
    agent = new_agent()

    async def leave():
        async with aclosing(agent.stream("Go.", context=RunContext(idle_box), conversation="c")) as events:
            async for event in events:
                if event.type == "tool_output":
                    break

    asyncio.run(leave())
    assert not sleeping(idle_box) and agent.conversations.get("c").status == "interrupted"
    assert agent.conversations.messages("c")[-1]["content"][0]["content"].startswith("up\n")


TYPED = """
from dataclasses import dataclass
from typing import assert_type
from sandbox_agent import Agent, CallSettings, RunContext, bash, tool

@dataclass(frozen=True)
class Shop(RunContext):
    tier: str

@tool
def price(shop: Shop, item: str) -> int: return 1
@tool(sequential=True)
async def clock(zone: str) -> str: return ""
def prepare(options: int) -> CallSettings[RunContext]: return CallSettings()

def use(plain: RunContext, shop: Shop) -> None:
    agent = Agent[Shop, list[int]](tools=[bash, clock, price], output_type=list[int])
    assert_type(agent.run_sync("", context=shop).output, list[int] | None)
    assert_type(Agent().run_sync("", context=shop).output, str | None)
    agent.run_sync("", context=plain)  # wrong
    Agent[RunContext](tools=[price])  # wrong
    Agent[Shop, str, int](tools=[price], options_type=int, prepare_call=prepare)  # wrong
"""


@pytest.mark.slow
def test_mypy_checks_the_context_from_agent_to_tool(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    said = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    wrong = {str(n) for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert {line.split(":")[1] for line in said.splitlines() if "error:" in line} == wrong, said
