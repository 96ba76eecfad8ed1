"""An agent with only custom tools. No daemon runs in these tests."""

import pytest

from sandbox_agent import (
    AgentError,
    Attachment,
    CallSettings,
    Conversations,
    Limits,
    NoTurnError,
    StepChanges,
    Task,
    tool,
)
from tests.agent.helpers import extend_each_other, of_type, picture, thoughts
from tests.support.model import Failure, Reply, text, thinking, tool_use

BOTH_DATABASES = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)


@tool
def echo(words: str) -> str:
    """Say the words."""
    return words


@tool(needs_approval=True)
def risky(n: int) -> int:
    """Needs a yes."""
    return n


def say(words):
    return tool_use("echo", {"words": str(words)})


def test_a_tool_may_return_an_image_or_yield_progress(new_agent, model):
    @tool
    def draw():
        """Draw."""
        yield "half"
        yield Attachment("a.png", picture(2, 2))

    model.script(tool_use("draw", {}), "Drawn.")
    events = []
    assert new_agent(tools=[draw], effort="high").run_sync("Go.", on_event=events.append).text == "Drawn."
    assert "half" in of_type(events, "tool_output")[0].delta and len(model.media) == 1
    assert model.requests[0]["output_config"] == {"effort": "high"} and "Linux" not in model.system


def test_bash_needs_a_sandbox(new_agent):
    with pytest.raises(AgentError, match="RunContext"):
        new_agent().run_sync("Go.")


@BOTH_DATABASES
def test_a_message_steers_the_next_round_or_follows_an_answer_that_it_just_missed(new_agent, model):
    def steering(words, step):
        return lambda _: Conversations().steer("c", words) or step

    model.script(steering("In blue.", say(1)), steering("And round.", "Blue."), "Blue and round.")
    agent, events = new_agent(tools=[echo]), []
    assert agent.run_sync("Draw.", conversation="c", on_event=events.append).text == "Blue and round."
    assert "In blue." in str(model.requests[1]["messages"][-1]) and "And round." in model.told
    assert [event.text for event in of_type(events, "steered")] == ["In blue.", "And round."]
    assert extend_each_other(model.requests) and agent.conversations.get("c").turns == 1
    with pytest.raises(NoTurnError):
        agent.conversations.steer("c", "Too late.")


def test_a_message_waits_in_the_database_for_a_run_in_another_process(new_agent, model):
    model.script(tool_use("risky", {"n": 1}), "Done.")
    [call] = new_agent(tools=[risky]).run_sync("Go.", conversation="c").pending
    Conversations().steer("c", "Be careful.")
    new_agent(tools=[risky]).run_sync(conversation="c", approvals={call.id: True})
    assert model.told.count("Be careful.") == 1


@BOTH_DATABASES
def test_conversations_are_found_by_title_and_by_prompt(new_agent, model):
    agent = new_agent(tools=[echo])
    model.script(say("a\0b"), "A.", "B.", "C.")
    for id, prompt in (("a", "Hello."), ("a", 'Zürich "100%"'), ("b", "Zurich 100")):
        agent.run_sync(prompt, conversation=id)
    agent.conversations.rename("b", " Tax\nRésumé ")
    for words, ids in (
        ("zürich", ["a"]),
        ('0%"', ["a"]),
        ("100", ["b", "a"]),
        ("tax rÉ", ["b"]),
        ("kind", []),
    ):
        assert [info.id for info in agent.conversations.list(search=words)] == ids


def test_limits_count_across_approvals_until_the_user_goes_on(new_agent, model):
    agent = new_agent(tools=[risky], limits=Limits(max_rounds=2))
    model.script(tool_use("risky", {"n": 1}), tool_use("risky", {"n": 2}), "Done.")
    result = agent.run_sync("Go.", conversation="c")
    while result.pending:
        result = agent.run_sync(conversation="c", approvals={result.pending[0].id: True})
    assert result.status == "max_rounds" and len(model.requests) == 2
    assert agent.run_sync(conversation="c").text == "Done."


def test_options_and_steps_choose_tools_and_instructions(new_agent, model):
    def last_four(step, _):
        return StepChanges(messages=step.messages[-4:], instructions="Be brief." if step.number > 1 else None)

    def prepare(_):
        return CallSettings(tools=["echo"], effort="low")

    model.script(*map(say, range(4)), "Done.")
    agent = new_agent(tools=[echo, risky], prepare_call=prepare, prepare_step=last_four)
    assert agent.run_sync("Go.").status == "completed"
    assert [each["name"] for each in model.requests[0]["tools"]] == ["echo"]
    assert [str(request["messages"]).count("Be brief.") for request in model.requests] == [0, 1, 1, 1, 1]
    assert len(model.requests[-1]["messages"]) < 9


def test_a_subagent_has_its_own_instructions_tools_and_model(new_agent, model):
    critic = Task(name="critic", instructions="Find faults.", tools=[echo], model="claude-opus-5-6")
    model.script(tool_use("critic", {"prompt": "Read it."}), "Fine.", "Done.")
    cost = new_agent(tools=[risky, critic]).run_sync("Go.").usage.cost
    assert cost == pytest.approx(2 * 0.00008 + 0.00016)  # Opus costs twice as much as Sonnet
    inner = model.requests[1]
    assert inner["model"] == "claude-opus-5-6" and "Find faults." in str(inner["system"])
    assert [each["name"] for each in inner["tools"]] == ["echo"]


def test_an_agent_inside_a_custom_tool_is_counted(new_agent, model):
    @tool
    async def consult() -> str:
        """Ask another agent."""
        return (await new_agent(tools=[]).run("Inner.")).text

    model.script(tool_use("consult", {}), "Advice.", "Done.")
    assert new_agent(tools=[consult]).run_sync("Go.").usage.output_tokens == 15


def test_a_cycle_of_two_rounds_is_a_repetition(new_agent, model):
    model.script(*map(say, "ababababab"))
    assert new_agent(tools=[echo]).run_sync("Go.").status == "repetition" and len(model.requests) == 6


def test_replies_that_are_empty_or_break_the_schema_are_asked_for_again(new_agent, model):
    agent = new_agent(tools=[echo])
    model.script(Reply(), Reply("Bad", stop="schema_enforcement_failed"), "Good.", Reply(), Reply(), Reply())
    assert agent.run_sync("Go.").text == "Good." and model.requests[1] == model.requests[2]
    assert agent.run_sync("Go.").status == "empty_reply"


def test_thinking_that_the_api_would_refuse_is_dropped(new_agent, model):
    agent = new_agent(tools=[echo])
    model.script(Reply(text(" "), thinking("Lost."), say(1)), "Done.")
    assert agent.run_sync("Go.").status == "completed" and not thoughts(model.requests[-1])

    invalid = Failure(
        400, "invalid_request_error", "messages.1.content.0: Invalid `signature` in `thinking` block"
    )
    model.script(Reply(thinking("Hm."), say(1)), invalid, "Done.")
    assert agent.run_sync("Go.").status == "completed"
    assert thoughts(model.requests[-2]) == ["Hm."] and not thoughts(model.requests[-1])


def within(size):
    def step(body):
        too_long = Failure(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum")
        return too_long if len(str(body["messages"])) > size else "Short."

    return step


def test_after_an_overflow_the_model_has_the_task_its_files_and_each_steering_message_once(new_agent, model):
    def last_call(_):
        Conversations().steer("c", "Use blue.")
        return say("c" * 9000)

    model.script(say("a" * 9000), say("b" * 9000), last_call, *[within(60_000)] * 4)
    task, files = "Goal. " * 7000, [Attachment("a.csv", b"city,n")]
    assert new_agent(tools=[echo]).run_sync(task, conversation="c", attachments=files).status == "completed"
    assert task in model.told and "city,n" in model.told and model.told.count("Use blue.") == 1


def test_a_message_that_is_too_long_does_not_block_the_next(new_agent, model):
    model.script(*[within(20_000)] * 8)
    agent = new_agent(tools=[echo])
    statuses = [agent.run_sync(words, conversation="c").status for words in ("Hi.", "x" * 50_000, "Sorry.")]
    assert statuses == ["completed", "context_window", "completed"]


def test_an_image_that_the_api_refuses_is_left_out(new_agent, model):
    model.script(Failure(400, "invalid_request_error", "image input is not supported"), "I cannot see it.")
    events, files = [], [Attachment("a.png", picture(2, 2))]
    assert (
        new_agent(tools=[]).run_sync("Look.", attachments=files, on_event=events.append).status == "completed"
    )
    assert not model.media and "left out" in of_type(events, "notice")[0].message
