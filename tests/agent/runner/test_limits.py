"""Each limit warns, trips under its own name, and leaves a conversation that can go on."""

import pytest

from sandbox_agent import Limits, NoPriceError, Price, StepChanges
from tests.agent.helpers import count, sleeping, times_run
from tests.support.model import Failure, Reply, bash


def goes_on(run, model, box, stopped):
    model.steps.clear()
    result = run(box, "Finished.", prompt="Go on.", conversation=stopped.conversation)
    return result.status == "completed" and "stopped before it finished" in model.told


def test_max_rounds(run, model, idle_box):
    result = run(idle_box, *[Reply("Working.", count()) for _ in range(9)], limits=Limits(max_rounds=6))
    assert (result.status, result.output, len(model.requests), times_run(idle_box)) == (
        "max_rounds",
        None,
        6,
        6,
    )
    assert ["2 left" in str(request["messages"][-1]) for request in model.requests] == [0, 0, 0, 0, 1, 0]
    for part in (
        "Stopped (max_rounds)",
        "not finished",
        "Calls made (6)",
        "/tmp/ran (Exit code 0.)",
        "Working.",
    ):
        assert part in result.text
    assert goes_on(run, model, idle_box, result)


def test_an_answer_in_the_last_round_completes(run, idle_box):
    assert run(idle_box, count(), "Done.", limits=Limits(max_rounds=2)).status == "completed"


def test_max_cost(run, model, idle_box):
    steps = [Reply(count(), input_tokens=150_000) for _ in range(9)]
    result = run(idle_box, *steps, limits=Limits(max_cost=1))
    assert (result.status, result.rounds, round(result.usage.cost, 2)) == ("max_cost", 4, 1.2)
    assert "cost limit of $1" in model.told
    assert goes_on(run, model, idle_box, result)


def test_max_time_kills_the_command_and_says_what_was_not_run(run, model, idle_box):
    calls = Reply(bash("echo begun; sleep 611"), bash("touch /tmp/late"))
    result = run(idle_box, calls, limits=Limits(max_time=3), sequential=True)
    assert result.status == "max_time" and not sleeping(idle_box)
    assert "command killed" in result.text and "/tmp/late (Not run" in result.text
    assert goes_on(run, model, idle_box, result) and model.results[0]["content"].startswith("begun\n")


def test_the_model_is_warned_of_the_time(run, model, idle_box, monkeypatch):
    monkeypatch.setattr("sandbox_agent.limits.NEAR", 1e-9)
    assert run(idle_box, "Done.").status == "completed" and "time limit of 14400 s" in model.told


@pytest.mark.parametrize(
    "step", [Reply("Hal", fault="hang"), Failure(429, "rate_limit_error", headers={"retry-after": "3600"})]
)
def test_max_time_covers_waits_for_the_model(run, idle_box, step):
    assert run(idle_box, step, limits=Limits(max_time=0.5)).status == "max_time"


@pytest.mark.parametrize("command", ["false", "seq 20000"])
def test_repetition(run, model, idle_box, command):
    result = run(idle_box, *[bash(command) for _ in range(9)])
    assert (result.status, result.rounds) == ("repetition", 3) and "same call" in model.told
    assert goes_on(run, model, idle_box, result)


def test_polling_that_gets_somewhere_is_no_repetition(run, idle_box):
    steps = [bash("true"), bash("true"), count(), count(), count(), bash("true"), bash("true")]
    assert run(idle_box, *steps, "Done.").status == "completed"


@pytest.mark.slow
def test_the_defaults_admit_316_calls(run, idle_box):
    assert Limits().max_time > 104 * 60
    assert run(idle_box, *[count() for _ in range(316)], "Done.").status == "completed"


def test_a_cost_limit_never_passes_silently(run, model, idle_box):
    with pytest.raises(NoPriceError, match="local-model"):
        run(idle_box, model="local-model")
    assert run(idle_box, prepare_step=lambda *_: StepChanges(model="local-model")).status == "no_price"
    assert model.requests == []
    reply = Reply("Hi.", cache_creation_input_tokens=8, server_tool_use={"web_search_requests": 2})
    result = run(idle_box, reply, model="local-model", prices={"local-model": Price(1e6, 2e6)})
    assert result.usage.cost == pytest.approx(10 + 5 * 2 + 100 / 10 + 8 * 1.25 + 0.02)
