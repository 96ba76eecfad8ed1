"""Clearing, summarizing and handing off."""

from sandbox_agent import ClearResults, Conversations, Handoff, Summarize, WebSearch
from sandbox_agent import bash as bash_tool
from tests.agent.helpers import count, extend_each_other, of_type
from tests.support.model import Reply, bash, cited, found, search, thinking, tool_use


def test_old_results_are_cleared_in_one_go(run, model, idle_box):
    sizes = [100, 200, 300, 1000, 1000, 1100]
    steps = [Reply(thinking("Hm."), count(), input_tokens=size) for size in sizes]
    run(idle_box, *steps, "Done.", clear_results=ClearResults(after_tokens=1000, keep=1), conversation="c")
    assert ["cleared" in result["content"] for result in model.results] == [True] * 3 + [False] * 3
    assert extend_each_other(model.requests[:4]) and extend_each_other(model.requests[4:])
    assert "cleared" not in str(Conversations().messages("c"))


def test_a_summary_keeps_every_user_message_and_the_paths_and_sources(run, model, idle_box):
    options = {
        "summarize": Summarize(after_tokens=1000),
        "tools": [bash_tool, WebSearch()],
        "conversation": "c",
    }
    first, second, asked = "Keep  THIS,\n\tword for word.", "And this.", search("tides")
    reply = Reply(
        asked, found(asked, "https://example.com/a"), cited("See notes/a.md.", "https://example.com/a")
    )
    run(idle_box, reply, prompt=first, **options)
    big = lambda: Reply(thinking("Hm."), bash("touch /tmp/b.txt; seq 20000; date +%N"), input_tokens=2000)  # noqa: E731
    result = run(
        idle_box, big(), "Summary one.", count(), big(), "Summary two.", "Done.", prompt=second, **options
    )
    assert (result.status, result.rounds, len(model.requests[-1]["messages"])) == ("completed", 6, 1)
    for part in (
        first,
        second,
        "Summary two.",
        "notes/a.md",
        "/tmp/b.txt",
        "/tmp/agent-output/c/",
        "example.com/a",
    ):
        assert part in model.told
    assert "".join(event.delta for event in of_type(run.events, "text")) == "Done."
    assert "20000" in str(Conversations().messages("c"))


def test_a_thread_goes_on_if_no_summary_comes(run, model, idle_box):
    steps = (
        Reply(count(), input_tokens=2000),
        Reply(stop="refusal"),
        Reply(count(), input_tokens=2100),
        "Done.",
    )
    assert run(idle_box, *steps, summarize=Summarize(after_tokens=1000)).text == "Done."
    assert len(model.results) == 2


def test_a_handoff_moves_the_work_to_a_fresh_thread_with_the_same_shell(run, model, idle_box):
    hand = lambda: tool_use("handoff", {"brief": "Step two is next."})  # noqa: E731
    steps = Reply(bash("export A=1; echo Likes tea. > memories.md"), hand()), hand(), bash("echo $A"), "Done."
    result = run(idle_box, *steps, tools=[bash_tool, Handoff()], prompt="The goal.")
    assert "Call it alone" in str(model.requests[1]["messages"][-1])
    [opening] = model.requests[2]["messages"]
    assert (
        "The goal." in str(opening) and "Step two is next." in str(opening) and "Likes tea." in model.system
    )
    assert model.results[0]["content"].startswith("1\n")
    run(idle_box, "More.", tools=[bash_tool, Handoff()], conversation=result.conversation)
    assert extend_each_other(model.requests[2:])
