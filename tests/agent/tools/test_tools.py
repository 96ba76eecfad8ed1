"""Custom tools and web search."""

import threading
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from sandbox_agent import (
    AgentError,
    Limits,
    Location,
    RunContext,
    Source,
    ToolCall,
    ToolError,
    WebSearch,
    tool,
)
from sandbox_agent import bash as bash_tool
from tests.agent.helpers import count, extend_each_other, of_type
from tests.support.model import Reply, cited, found, search, thinking, tool_use

URL = "https://example.com/a"


@dataclass(frozen=True)
class Shop(RunContext):
    tier: str


class Order(BaseModel):
    day: date
    tier: str


@tool
def order(shop: Shop, day: date, call: ToolCall, json: bool = False) -> Order:
    """Look up an order."""
    assert call.name == "order" and not json
    return Order(day=day, tier=shop.tier)


@tool
async def fail(how: str) -> None:
    """Fail."""
    raise {"kindly": ToolError("Out of stock."), "blankly": ToolError(), "oddly": ToolError("\udcff")}[how]


def test_a_function_gets_typed_arguments_and_the_context(new_agent, model, idle_box):
    model.script(Reply(*(tool_use("order", {"day": day}) for day in ("2030-01-02", "soon"))), "Done.")
    new_agent(tools=[order]).run_sync("Go.", context=Shop(idle_box, "pro"))
    [defined] = model.requests[0]["tools"]
    assert (defined["description"], list(defined["input_schema"]["properties"])) == (
        "Look up an order.",
        ["day", "json"],
    )
    assert model.results[0]["content"] == '{"day":"2030-01-02","tier":"pro"}'
    assert model.results[1]["is_error"] and "`day`" in model.results[1]["content"]
    with pytest.raises(AgentError, match="Shop"):
        new_agent(tools=[order]).run_sync("Go.", context=RunContext(idle_box))


def test_every_failure_is_a_result(run, model, idle_box):
    calls = [tool_use("fail", {"how": how}) for how in ("kindly", "blankly", "oddly", "other")]
    assert run(idle_box, Reply(*calls), "Sorry.", tools=[fail]).status == "completed"
    said = ["Out of stock.", "[No output.]", "\\udcff", "KeyError: 'other'"]
    assert [(result["content"], result["is_error"]) for result in model.results] == [(s, True) for s in said]


def test_blocking_tools_overlap_unless_one_is_sequential(run, idle_box):
    barrier, order = threading.Barrier(12, timeout=60), []

    @tool
    def meet() -> None:
        """Wait for the others."""
        order.append(barrier.wait() and "met")

    alone = tool(lambda: order.append("alone"), name="alone", description="Run alone.", sequential=True)
    names = ["meet"] * 12 + ["alone"] + ["meet"] * 12
    run(idle_box, Reply(*(tool_use(name, {}) for name in names)), "Done.", tools=[meet, alone])
    assert (order.index("alone"), len(order)) == (12, 25)


def test_a_search_with_location_and_sources(run, model, idle_box):
    good, bad = search("tides"), search("more")
    reply = Reply(good, found(good, URL), bad, found(bad, error="max_uses_exceeded"), cited("At six.", URL))
    result = run(idle_box, reply, tools=[WebSearch(max_uses=1, location=Location(city="Brest"))])
    assert model.requests[0]["tools"][0]["user_location"] == {"type": "approximate", "city": "Brest"}
    assert (result.text, result.sources) == ("At six.", (Source(URL, "Page"),))
    searches = [(event.query, len(event.sources), event.error) for event in of_type(run.events, "search")]
    assert searches == [("tides", 1, None), ("more", 0, "max_uses_exceeded")]
    run(
        idle_box,
        "Yes.",
        conversation=result.conversation,
        tools=[WebSearch(max_uses=1, location=Location(city="Brest"))],
    )
    assert extend_each_other(model.requests) and len(model.requests[1]["messages"][1]["content"]) == 5


def test_a_notice_goes_inside_a_result_while_a_search_is_pending(run, model, idle_box):
    asked = search("tides")
    steps = Reply(asked, count()), Reply(found(asked, URL), "Done.")
    result = run(idle_box, *steps, tools=[bash_tool, WebSearch()], limits=Limits(max_rounds=2))
    assert result.status == "completed" and "1 left" in model.results[0]["content"]


@pytest.mark.parametrize(
    "last", [Reply(thinking("Hm."), search("a"), stop="pause_turn"), Reply(search("a"), count())]
)
@pytest.mark.slow
def test_a_new_message_gives_up_a_pending_search(run, idle_box, last):
    tools = [bash_tool, WebSearch()]
    stopped = run(idle_box, last, tools=tools, limits=Limits(max_rounds=1))
    assert run(idle_box, "Fine.", conversation=stopped.conversation, tools=tools).status == "completed"


@pytest.mark.slow
def test_stored_tools_are_replayed_until_a_call_would_need_new_ones(run, model, idle_box):
    run(idle_box, Reply(thinking("Hm."), "One."), conversation="c", tools=[bash_tool, fail])
    run(idle_box, tool_use("fail", {"how": "kindly"}), "Two.", conversation="c")
    assert extend_each_other(model.requests) and "no tool 'fail'" in model.told
    run(idle_box, "Three.", conversation="c", tools=[bash_tool, WebSearch()])
    assert [defined["name"] for defined in model.requests[-1]["tools"]] == ["bash", "web_search"]
    run(idle_box, "Four.", conversation="c")
    assert [defined["name"] for defined in model.requests[-1]["tools"]] == ["bash"]


def test_an_answer_keeps_its_breaks_around_searches_and_citations(run, idle_box):
    def searched(*answer):
        return Reply("I will look.", asked := search("tides"), found(asked, URL), *answer)

    result = run(idle_box, searched(cited("One.", URL), " ", cited("Two.", URL)), tools=[WebSearch()])
    assert result.text == "I will look.\n\nOne. Two."
    assert run(idle_box, searched("[6]"), tools=[WebSearch()], output_type=list[int]).output == [6]
