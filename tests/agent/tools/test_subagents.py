import pytest

from sandbox_agent import AgentError, Bash, Conversations, Limits, RunContext, Task, tool
from sandbox_agent import bash as bash_tool
from tests.agent.helpers import count, exists, of_type, sleeping, times_run, until
from tests.support.model import Reply, bash, tool_use

TOOLS = [bash_tool, Task()]


def task(prompt, **more):
    return tool_use("task", {"prompt": prompt, **more})


def test_several_work_at_once_and_return_only_a_summary(run, model, idle_box):
    for mine, other in ("ab", "ba"):
        model.script(
            bash(f"touch /tmp/{mine}; {until(f'/tmp/{other}')}; echo noise"), f"Did {mine}.", thread=mine
        )
    result = run(idle_box, Reply(task("a"), task("b")), "Both done.", tools=TOOLS, prompt="Private.")
    assert [each["content"] for each in model.results] == ["Did a.", "Did b."]
    assert (result.rounds, result.usage.output_tokens) == (6, 30)
    for request in model.requests[1:-1]:
        assert "Private." not in str(request) and [defined["name"] for defined in request["tools"]] == [
            "bash"
        ]
    assert {event.call.input["prompt"] for event in of_type(run.events, "subagent")} == {"a", "b"}
    assert [info.usage for info in Conversations().list()] == [result.usage]


def test_in_a_fork(run, model, daemon, small):
    @tool
    def where(context: RunContext) -> str:
        """Name the sandbox."""
        return context.sandbox.exec("cat /tmp/ran").stdout

    model.script(count(), tool_use("where", {}), lambda _: model.told, thread="try")
    run(small, count(), task("try", fork=True), "Done.", tools=[*TOOLS, where])
    assert (model.told, times_run(small)) == ("x\nx\n", 1)
    assert [info.name for info in daemon.client.sandboxes(prefix=small.name)] == [small.name]


@pytest.mark.parametrize(("limits", "rounds"), [({"max_rounds": 5}, 5), ({"max_cost": 1}, 3)])
def test_the_limits_are_shared(run, model, idle_box, limits, rounds):
    model.script(*[Reply(count(), input_tokens=300_000) for _ in range(9)], thread="a")
    result = run(idle_box, task("a"), "Never.", tools=TOOLS, limits=Limits(**limits))
    assert (result.status, len(model.requests)) == (*limits, rounds)


def test_the_time_limit_ends_a_subagents_command_and_fork(run, model, daemon, small):
    model.script(bash("sleep 611"), thread="a")
    model.script(bash("sleep 611"), thread="b")
    result = run(small, Reply(task("a"), task("b", fork=True)), tools=TOOLS, limits=Limits(max_time=5))
    assert result.status == "max_time" and not sleeping(small)
    assert [info.name for info in daemon.client.sandboxes(prefix=small.name)] == [small.name]


def test_a_subagent_that_repeats_itself_is_reported_as_unfinished(run, model, idle_box):
    model.script(*[bash("false") for _ in range(3)], thread="a")
    assert run(idle_box, task("a"), "Sorry.", tools=TOOLS).status == "completed"
    assert model.results[0]["is_error"] and "Stopped (repetition)" in model.told


def test_a_subagents_call_waits_for_approval(run, model, idle_box):
    options = {"tools": [Bash(needs_approval=True), Task()], "conversation": "c"}
    model.script(bash("touch /tmp/a"), "Did it.", thread="a")
    [call] = run(idle_box, task("a"), **options).pending
    assert call.name == "bash" and not exists(idle_box, "/tmp/a")
    with pytest.raises(AgentError, match="`task`, a tool that this run lacks"):
        run(idle_box, prompt=None, approvals={call.id: True}, conversation="c")
    assert run(idle_box, "Done.", prompt=None, approvals={call.id: True}, **options).status == "completed"
    assert exists(idle_box, "/tmp/a") and (model.told, len(model.requests)) == ("Did it.", 4)


@pytest.mark.parametrize("undo", [True, False])
@pytest.mark.slow
def test_a_waiting_subagents_fork_goes_with_its_turn(run, new_agent, model, daemon, small, undo):
    model.script(bash("true"), thread="a")
    assert run(
        small, task("a", fork=True), tools=[Bash(needs_approval=True), Task()], conversation="c"
    ).pending
    (new_agent().undo_sync if undo else Conversations().delete)("c", sandbox=small)
    assert [info.name for info in daemon.client.sandboxes(prefix=small.name)] == [small.name]
