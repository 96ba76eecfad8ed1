"""The other tests prove little unless the scripted server is as strict as the API."""

import anthropic
import pytest

from tests.support.model import Reply, ScriptedModel, bash, text, thinking

MARKED = text("hi") | {"cache_control": {"type": "ephemeral"}}
CALL = bash("true")
RESULT = {"type": "tool_result", "tool_use_id": CALL["id"], "content": "ok"}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


HI = user(text("hi"))


@pytest.fixture
def server():
    with ScriptedModel() as server:
        yield server


def ask(server, api_key=None, **request):
    request = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [HI], **request}
    client = server.client(anthropic.Anthropic, **({"api_key": api_key} if api_key else {}))
    with client, client.messages.stream(**request) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        ({"extra_body": {"temperature": 0}}, "temperature"),
        ({"thinking": {"type": "disabled"}}, "always adaptive"),
        ({"tool_choice": {"type": "any"}}, "forced tool_choice"),
        ({"messages": [HI, assistant(text("Sure"))]}, "prefill"),
        ({"messages": [user()]}, "non-empty content"),
        ({"messages": [user(text(" "))]}, "text blocks"),
        ({"messages": [user(text("hi") | {"parsed_output": None})]}, "parsed_output"),
        ({"messages": [user(*[MARKED] * 4)], "cache_control": {"type": "ephemeral"}}, "at most 4"),
        ({"messages": [HI, assistant(CALL), HI]}, "needs one tool_result"),
        ({"messages": [HI, assistant(CALL), user(RESULT, RESULT)]}, "needs one tool_result"),
        ({"messages": [HI, assistant(CALL, bash("ls")), user(RESULT)]}, "needs one tool_result"),
        ({"messages": [user(RESULT)]}, "needs one tool_result"),
        ({"messages": [HI, assistant(CALL), user(text("see"), RESULT)]}, "come first"),
        (
            {"messages": [HI, assistant(CALL), user(RESULT | {"content": "", "is_error": True})]},
            "error result",
        ),
        ({"messages": [HI, *[assistant(CALL), user(RESULT)] * 2]}, "unique"),
    ],
)
def test_refuses(server, request_, why):
    server.script("never sent")
    with pytest.raises(anthropic.BadRequestError, match=why):
        ask(server, **request_)
    assert len(server.steps) == len(server.refusals) == 1


def test_refuses_a_wrong_key_and_an_unknown_model(server):
    with pytest.raises(anthropic.AuthenticationError):
        ask(server, api_key="wrong")
    with pytest.raises(anthropic.NotFoundError):
        ask(server, model="claude-none")


def test_thinking_is_signed_against_all_before_it(server):
    server.script(Reply(thinking("hm"), "Hello."), "Again.")
    thought, said = (block.to_dict(mode="json") for block in ask(server, system="Be brief.").content)
    assert thought["thinking"] == ""  # nobody asked to have it displayed
    good = {"system": "Be brief.", "messages": [HI, assistant(thought, said), HI]}
    for change in (
        {"system": "Be long."},
        {"tools": [{"name": "new", "input_schema": {"type": "object"}}]},
        {"messages": [user(text("edited")), assistant(thought, said), HI]},
        {"messages": [HI, assistant(thought | {"thinking": "edited"}, said), HI]},
    ):
        with pytest.raises(anthropic.BadRequestError, match="signature"):
            ask(server, **good | change)
    assert ask(server, **good).content[0].text == "Again."
