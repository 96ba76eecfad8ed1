"""The public surface, and what it makes of bad arguments."""

import anthropic
import pytest

import sandbox_agent
from sandbox_agent import Agent, AgentError, Limits, RunContext, bash


def test_the_public_names():
    names = ["Agent", "AgentError", "Limits", "RunContext", "RunResult", "Tool", "Usage", "bash"]
    assert sandbox_agent.__all__ == names


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (lambda *_: Limits(max_rounds=0), "max_rounds"),
        (lambda *_: Limits(max_time=float("nan")), "max_time"),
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
    agent = Agent(model="claude-opus-5-6", instructions="Be brief.", tools=[], max_tokens=99)
    assert agent.run_sync("Hi.", context=RunContext(idle_box)).text == "Hello."
    [sent] = model.requests
    assert (sent["model"], sent["max_tokens"], sent["system"][0]["text"]) == (
        "claude-opus-5-6",
        99,
        "Be brief.",
    )
    assert "tools" not in sent
