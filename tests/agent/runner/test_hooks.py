"""Options, `prepare_call`, `prepare_step`, hooks and approval."""

import asyncio
import sys
from typing import Literal

import pytest
from pydantic import BaseModel

from sandbox_agent import (
    AgentError,
    Ask,
    Bash,
    CallSettings,
    Conversations,
    Deny,
    Hooks,
    RunContext,
    StepChanges,
    ToolResult,
    tool,
)
from sandbox_agent import bash as bash_tool
from sandboxd import AsyncClient, NotFoundError
from tests.agent.helpers import count, extend_each_other, sleeping, thoughts, times_run
from tests.support.model import Reply, bash, thinking, tool_use

ping = tool(lambda: "pong", name="ping", description="Ping.")


class Options(BaseModel):
    tier: Literal["free", "pro"]


def test_options_become_model_instructions_and_context(new_agent, model, idle_box):
    seen = []

    def prepare(options):
        seen.append(options)
        name = "claude-haiku-5-5" if options.tier == "free" else None
        return CallSettings(context=RunContext(idle_box), model=name, instructions=f"Tier: {options.tier}.")

    agent = new_agent(options_type=Options, prepare_call=prepare)
    with pytest.raises(AgentError, match="`tier`"):
        agent.run_sync("Hi.", options={"tier": "gold"})
    model.script(Reply(thinking("Hm."), count()), "One.", "Two.", "Three.")
    agent.run_sync("Hi.", options={"tier": "free"}, conversation="c")
    agent.run_sync("Hi.", options=Options(tier="pro"), conversation="c")
    assert seen == [Options(tier="free"), Options(tier="pro")]
    assert [request["model"] for request in model.requests] == ["claude-haiku-5-5"] * 2 + [
        "claude-sonnet-5-6"
    ]
    assert (
        "Tier: free." in model.system
        and "Tier: pro." in model.told
        and thoughts(model.requests[-1]) == ["Hm."]
    )
    agent.run_sync("Hi.", options={"tier": "pro"}, conversation="c")
    assert model.told == "Hi."


def edit_the_first_result(step):
    step.messages[2]["content"][0]["content"] = "edited"
    return StepChanges(messages=step.messages)


@pytest.mark.parametrize(
    ("change", "third", "fifth"),
    [
        (edit_the_first_result, ["1"], ["1", "4"]),
        (lambda step: StepChanges(messages=[step.messages[0], *step.messages[3:]]), [], ["1", "4"]),
        (lambda step: StepChanges(tools=["bash"]), [], ["4"]),
        (
            lambda step: StepChanges(messages=step.messages, model="claude-haiku-5-5"),
            ["1", "2"],
            ["1", "2", "3", "4"],
        ),
    ],
)
def test_a_step_is_changed_alone_and_spoilt_thinking_stays_out(
    run, new_agent, model, idle_box, change, third, fifth
):
    steps = [Reply(thinking(str(n)), count()) for n in (1, 2, 3, 4)]
    options = {"tools": [bash_tool, ping], "conversation": "c"}
    run(
        idle_box,
        *steps,
        "Done.",
        prepare_step=lambda step, _: change(step) if step.number == 3 else None,
        **options,
    )
    assert (thoughts(model.requests[2]), thoughts(model.requests[4])) == (third, fifth)
    assert (model.requests[3]["model"], len(model.requests[3]["tools"])) == ("claude-sonnet-5-6", 2)
    run(idle_box, "Again.", **options)
    assert extend_each_other(model.requests[3:])
    stored = new_agent().conversations.messages("c")
    assert thoughts({"messages": stored}) == ["1", "2", "3", "4"] and "edited" not in str(stored)


def test_a_tool_that_a_step_does_not_allow_is_not_run(run, model, idle_box):
    allowed = {1: ["ping"], 2: []}
    options = {
        "tools": [bash_tool, ping],
        "prepare_step": lambda step, _: StepChanges(tools=allowed.get(step.number)),
    }
    run(idle_box, count(), count(), count(), "Done.", **options)
    assert times_run(idle_box) == 1 and model.requests[1]["tool_choice"] == {"type": "none"}


def test_hooks_see_everything_in_order_and_may_deny_or_rewrite(run, model, idle_box):
    log = []

    async def before_tool(call, context):
        log.append(f"before {call.name}")
        return Deny("Not that.") if call.name == "ping" else None

    def after_tool(call, result, context):
        log.append(f"after {call.name}")
        return ToolResult(result.text.replace("hunter2", "***"))

    hooks = Hooks(
        before_step=lambda step, _: log.append(f"step {step.number}"),
        after_step=lambda step, reply, _: log.append(reply.stop_reason),
        before_tool=before_tool,
        after_tool=after_tool,
    )
    calls = Reply(tool_use("ping", {}), bash("echo hunter$((1 + 1))"))
    run(idle_box, calls, "Done.", tools=[bash_tool, ping], hooks=hooks)
    assert log == ["step 1", "tool_use", "before ping", "before bash", "after bash", "step 2", "end_turn"]
    assert [r["content"] for r in model.results] == [
        "[Not run: the call was denied. Not that.]",
        "***\n[Exit code 0.]",
    ]


def test_what_a_hook_raises_reaches_the_caller_and_the_conversation_goes_on(run, model, idle_box):
    with pytest.raises(ZeroDivisionError):
        run(idle_box, count(), hooks=Hooks(after_tool=lambda *_: 1 / 0), conversation="c")
    assert run(idle_box, "Done.", prompt=None, conversation="c").status == "completed"
    assert times_run(idle_box) == 1 and "lost its result" in model.results[0]["content"]


def test_calls_wait_for_approval_across_agents(run, model, idle_box):
    options = {
        "hooks": Hooks(before_tool=lambda call, _: Ask() if "xrisky" in call.input["command"] else None)
    }
    waiting = run(idle_box, Reply(count("risky1"), count(), count("risky2")), conversation="c", **options)
    first, second = waiting.pending
    assert (waiting.status, times_run(idle_box)) == ("needs_approval", 1)

    half = run(idle_box, prompt=None, conversation="c", approvals={first.id: True})  # even without the hook
    assert (half.pending, times_run(idle_box), len(model.requests)) == ((second,), 2, 1)
    done = run(idle_box, "Done.", prompt=None, conversation="c", approvals={second.id: Deny("Too risky.")})
    assert (done.status, times_run(idle_box)) == ("completed", 2)
    assert [r["is_error"] for r in model.results] == [False, False, True] and "Too risky." in model.told


def test_a_new_message_denies_what_waits_and_holds_back_what_follows(run, model, idle_box):
    tools = [Bash(needs_approval=lambda call, _: "xrisky" in call.input["command"], sequential=True)]
    assert run(idle_box, Reply(count("risky"), count()), conversation="c", tools=tools).pending
    assert run(idle_box, "Fine.", prompt="Never mind.", conversation="c", tools=tools).status == "completed"
    assert times_run(idle_box) == 0 and all("Not run" in result["content"] for result in model.results)


def missing_file(*arguments):
    arguments[-1].sandbox.read_file("/no/such")


@pytest.mark.parametrize(
    ("hooks", "raised", "status"),
    [
        (Hooks(before_tool=missing_file), NotFoundError, "error"),
        (Hooks(after_tool=missing_file), NotFoundError, "error"),
        (Hooks(after_tool=lambda *_: sys.exit(2)), SystemExit, "interrupted"),
    ],
)
def test_a_hook_that_keeps_failing_still_ends_the_run_in_order(run, idle_box, hooks, raised, status):
    with pytest.raises(raised):
        run(idle_box, Reply(bash("true"), bash("sleep 611")), hooks=hooks, conversation="c")
    assert (run.events[-1].result.status, sleeping(idle_box)) == (status, False)
    assert run(idle_box, "Done.", prompt=None, conversation="c").status == "completed"


def test_a_listener_that_exits_as_on_a_closed_pipe_ends_the_run(new_agent, model, idle_box):
    def listen(event):
        if event.type not in ("usage", "tool_start"):
            sys.exit(1)

    model.script(bash("echo begun; sleep 611"))
    with pytest.raises(SystemExit):
        new_agent().run_sync("Go.", context=RunContext(idle_box), conversation="c", on_event=listen)
    assert (Conversations().get("c").status, sleeping(idle_box)) == ("interrupted", False)


def test_a_blocking_run_inside_a_coroutine_is_refused(run, new_agent, idle_box):
    async def nested(step, context):
        new_agent().run_sync("Hi.", context=context)

    with pytest.raises(AgentError, match="await `run`"):
        run(idle_box, hooks=Hooks(before_step=nested))


def test_with_an_async_handle_hooks_of_every_kind_reach_the_sandbox(new_agent, model, daemon, idle_box):
    class Context(RunContext):
        pass

    def blocking(_, context):
        context.sandbox.write_file("/tmp/blocking", "")
        context.was_called = True

    async def later(context):
        await context.sandbox.write_file("/tmp/later", "")

    async def main():
        async with AsyncClient(daemon.url, daemon.token) as client:
            context = Context(await client.sandbox(idle_box.name))
            hooks = Hooks(before_step=blocking, before_tool=lambda _, context: later(context))
            await new_agent(hooks=hooks).run("Go.", context=context)
            return context

    model.script(count(), "Done.")
    assert asyncio.run(main()).was_called
    assert idle_box.exec("ls /tmp/blocking /tmp/later").exit_code == 0
