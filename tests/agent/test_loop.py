"""Stop reasons, failures of the model, and the history that is sent."""

from itertools import pairwise

import pytest

from sandbox_agent import Agent, Limits, RunContext, Usage
from tests.support.model import Failure, Reply, bash, cache_markers, thinking, tool_use


@pytest.fixture
def box(idle_box):
    idle_box.exec("rm -f /tmp/ran").check()
    return idle_box


def count():
    return bash("echo x >> /tmp/ran")


def half_a_call():
    """What the SDK makes of this would run."""
    return tool_use("bash", '{"command": "echo x >> /tmp/ran", "time')


def times_run(box):
    return box.exec("cat /tmp/ran").stdout.count("x")


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("sandbox_agent.model.RETRY_DELAYS", (0, 0))


def test_a_call_then_an_answer(run, model, box):
    result = run(box, Reply(thinking("Look."), "Looking.", bash("echo $((6 * 7))")), "It is 42.")
    assert (result.status, result.text, result.detail, result.rounds) == ("completed", "It is 42.", None, 2)
    assert result.usage == Usage(input_tokens=20, output_tokens=10, cache_read_input_tokens=200)
    assert [(r["content"], r["is_error"]) for r in model.results] == [("42\n[Exit code 0.]", False)]
    assert [tool["name"] for tool in model.requests[0]["tools"]] == ["bash"]


def test_forty_rounds_each_extend_the_one_before(run, model, box):
    steps = [Reply(thinking("Next." * (n % 2)), "", count()) for n in range(40)]
    assert run(box, *steps, "Done.").status == "completed"
    assert times_run(box) == 40
    for before, after in pairwise(model.requests):
        assert after | {"messages": after["messages"][:-2]} == before
        assert cache_markers(after) == 2
    replies = model.requests[-1]["messages"][1::2]
    assert [[block["type"] for block in r["content"]] for r in replies] == [["thinking", "tool_use"]] * 40


def test_a_call_cut_off_by_max_tokens_is_not_run(run, model, box):
    result = run(box, Reply(count(), half_a_call(), stop="max_tokens"), count(), "Done.")
    assert (result.status, times_run(box)) == ("completed", 1)
    assert ["max_tokens" in r["content"] and r["is_error"] for r in model.results] == [True, True, False]


def test_retries_after_max_tokens_are_bounded(run, model, box):
    result = run(box, *[Reply(half_a_call(), stop="max_tokens") for _ in range(9)])
    assert (result.status, len(model.requests), times_run(box)) == ("max_tokens", 3, 0)


@pytest.mark.parametrize(
    ("last", "stop", "status"),
    [
        (count(), "end_turn", "completed"),
        (count(), "stop_sequence", "completed"),
        (count(), "refusal", "refusal"),
        (count(), "model_context_window_exceeded", "context_window"),
        (count(), "invented_later", "unexpected_stop"),
        ("No call.", "tool_use", "unexpected_stop"),
        ("Half an ans", "max_tokens", "max_tokens"),
        (thinking("Half a thou", signed=False), "max_tokens", "max_tokens"),
        ("", "end_turn", "completed"),
    ],
)
def test_other_stops_run_nothing_and_the_conversation_can_go_on(model, box, last, stop, status):
    model.script(Reply(last, stop=stop), "Still here.")
    agent, context = Agent(client=model.client()), RunContext(box)
    first = agent.run_sync("One.", context=context)
    assert (first.status, times_run(box)) == (status, 0)
    assert agent.run_sync("Two.", context=context, conversation=first.conversation).text == "Still here."
    assert model.requests[1]["messages"][:1] == model.requests[0]["messages"]


@pytest.mark.parametrize("stop", ["pause_turn", "compaction"])
def test_a_paused_turn_is_sent_back_a_bounded_number_of_times(run, model, box, stop):
    assert run(box, Reply("Wait.", stop=stop), "Done.").status == "completed"
    assert model.requests[1]["messages"][-1] == {
        "role": "assistant",
        "content": [{"type": "text", "text": "Wait."}],
    }
    result = run(box, *[Reply("Wait.", stop=stop)] * 20)
    assert (result.status, result.rounds) == ("stalled", 11)


@pytest.mark.parametrize("fault", ["overloaded_error", "api_error", "end", "drop"])
def test_a_stream_that_breaks_is_retried_and_the_command_runs_once(run, model, box, fault):
    result = run(box, Reply(half_a_call(), fault=fault), count(), "Done.")
    assert (result.status, result.rounds, times_run(box)) == ("completed", 2, 1)
    assert model.requests[0] == model.requests[1]
    assert result.usage.input_tokens == 30


def test_a_call_that_is_not_json_is_asked_for_again(run, box):
    result = run(box, tool_use("bash", "{]"), count(), "Done.")
    assert (result.status, times_run(box)) == ("completed", 1)


def test_retries_of_a_stream_are_bounded(run, model, box, no_backoff):
    result = run(box, *[Reply("Hal", fault="overloaded_error")] * 9)
    assert (result.status, result.text, len(model.requests)) == ("model_error", "", 3)
    assert "overloaded_error" in result.detail


@pytest.mark.parametrize("step", [Reply("Hal", fault="billing_error"), Failure(402, "billing_error")])
def test_a_lasting_error_is_not_retried(run, model, box, step):
    result = run(box, step, "Never.")
    assert (result.status, len(model.requests)) == ("model_error", 1)
    assert "billing_error" in result.detail


def test_a_passing_http_error_is_retried(run, box):
    assert run(box, Failure(529, "overloaded_error"), Failure(429, "rate_limit_error"), "Hi.").text == "Hi."


def test_max_rounds(run, model, box):
    result = run(box, *[count() for _ in range(5)], limits=Limits(max_rounds=3))
    assert (result.status, len(model.requests), times_run(box)) == ("max_rounds", 3, 3)


def test_an_answer_in_the_last_round_completes(run, box):
    assert run(box, count(), "Done.", limits=Limits(max_rounds=2)).status == "completed"


@pytest.mark.parametrize(
    "step", [Reply("Hal", fault="hang"), Failure(429, "rate_limit_error", headers={"retry-after": "3600"})]
)
def test_max_time_covers_waits_for_the_model(run, box, step):
    assert run(box, step, limits=Limits(max_time=0.5)).status == "max_time"
