"""Against the real API, at a cost of some cents. It runs only when SANDBOXD_LIVE_API_KEY is set."""

import os

import anthropic
import pytest

from sandbox_agent import Agent, Limits, RunContext

KEY = os.environ.get("SANDBOXD_LIVE_API_KEY")


@pytest.mark.skipif(not KEY, reason="SANDBOXD_LIVE_API_KEY is not set")
def test_the_real_model_remembers_a_name_after_an_evict(box):
    agent = Agent(client=anthropic.AsyncAnthropic(api_key=KEY), limits=Limits(max_rounds=12, max_cost=0.5))
    first = agent.run_sync("My name is Quillon. Remember that for later.", context=RunContext(box))
    assert first.status == "completed" and first.usage.cache_read_input_tokens, first
    box.stop(evict=True)
    assert "Quillon" in agent.run_sync("What is my name?", context=RunContext(box)).text
