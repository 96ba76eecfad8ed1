"""Stop reasons, failures of the model, and the history that is sent."""

from itertools import pairwise

import anthropic
import pytest

from sandbox_agent import Agent, RunContext, Usage
from tests.agent.helpers import count, of_type, times_run
from tests.support.daemon import free_port
from tests.support.model import Failure, Reply, bash, cache_markers, thinking, tool_use


@pytest.fixture
def box(idle_box):
    return idle_box


def half_a_call():
    """What the SDK makes of this would run."""
    return tool_use("bash", '{"command": "echo x >> /tmp/ran", "time')


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("sandbox_agent.model.replies.FIRST_DELAY", 0)


def test_a_call_then_an_answer(run, model, box):
    result = run(box, Reply(thinking("Look."), "Looking.", bash("echo $((6 * 7))")), "It is 42.")
    assert (result.status, result.text, result.detail, result.rounds) == ("completed", "It is 42.", None, 2)
    assert result.usage == Usage(
        input_tokens=20, output_tokens=10, cache_read_input_tokens=200, cost=result.usage.cost
    )
    assert (result.usage.cost, result.usage.cache_read_ratio) == pytest.approx((160e-6, 200 / 220))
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
        (count(), "refusal", "refusal"),
        (count(), "invented_later", "unexpected_stop"),
        ("No call.", "tool_use", "unexpected_stop"),
        ("Half an ans", "max_tokens", "max_tokens"),
        (thinking("Half a thou", signed=False), "max_tokens", "max_tokens"),
        (thinking("A whole thought."), "max_tokens", "max_tokens"),
    ],
)
def test_other_stops_run_nothing_and_the_conversation_can_go_on(model, box, last, stop, status):
    model.script(Reply(last, stop=stop), "Still here.")
    agent, context = Agent(client=model.client()), RunContext(box)
    first = agent.run_sync("One.", context=context)
    assert (first.status, times_run(box)) == (status, 0)
    assert agent.run_sync("Two.", context=context, conversation=first.conversation).text == "Still here."
    assert model.requests[1]["messages"][:1] == model.requests[0]["messages"]


@pytest.mark.parametrize(
    ("last", "stop"),
    [
        (count(), "end_turn"),
        (count(), "stop_sequence"),
        (count(), "model_context_window_exceeded"),
        (thinking("Nothing to add."), "end_turn"),
        ("", "end_turn"),
    ],
)
def test_a_reply_with_no_answer_runs_nothing_and_the_model_is_asked_again(run, box, last, stop):
    assert (run(box, Reply(last, stop=stop), "Still here.").text, times_run(box)) == ("Still here.", 0)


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


def test_an_outage_is_waited_out(run, box, no_backoff):
    broken, down = [Reply("Hal", fault="overloaded_error")] * 9, [Failure(529, "overloaded_error")] * 9
    result = run(box, *broken, *down, "Back.")
    assert (result.status, result.rounds, len(of_type(run.events, "retry"))) == ("completed", 1, 12)


def test_retries_are_bounded(run, model, box, monkeypatch):
    monkeypatch.setattr("sandbox_agent.model.replies.GIVE_UP_AFTER", 0)
    result = run(box, *[Reply("Hal", fault="overloaded_error")] * 9)
    assert (result.status, len(model.requests)) == ("model_error", 1)
    assert "overloaded_error" in result.detail and "Hal" not in result.text


def test_broken_replies_count_against_the_cost_limit(run, model, box, no_backoff):
    result = run(box, *[Reply("Hal", fault="end", input_tokens=2_000_000)] * 9)
    assert (result.status, len(model.requests)) == ("max_cost", 3)


def test_a_server_that_never_answered_is_given_up_soon(run, box):
    client = anthropic.AsyncAnthropic(api_key="k", base_url=f"http://127.0.0.1:{free_port()}", max_retries=0)
    result = run(box, client=client)
    assert result.status == "model_error" and "ANTHROPIC_BASE_URL" in result.detail


@pytest.mark.parametrize("step", [Reply("Hal", fault="billing_error"), Failure(402, "billing_error")])
def test_a_lasting_error_is_not_retried(run, model, box, step):
    result = run(box, step, "Never.")
    assert (result.status, len(model.requests)) == ("model_error", 1)
    assert "billing_error" in result.detail


def test_a_passing_http_error_is_retried(run, box):
    assert run(box, Failure(529, "overloaded_error"), Failure(429, "rate_limit_error"), "Hi.").text == "Hi."


def test_a_prompt_that_is_too_long_is_named(run, box):
    assert run(box, Failure(400, "invalid_request_error", "prompt is too long")).status == "context_window"


def test_a_turn_that_was_cut_off_can_go_on_without_a_prompt(run, model, box):
    first = run(box, Reply("Half an ans", stop="max_tokens"))
    assert run(box, "wer.", prompt=None, conversation=first.conversation).status == "completed"
    assert "Carry on" in model.told
