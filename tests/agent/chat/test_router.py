"""The chat's routes in an app of the user's own, checked by pydantic-ai's models of the protocol."""

import json
import socket
import threading
from typing import Annotated, Union

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI, Header, HTTPException
from pydantic import TypeAdapter

from sandbox_agent import Bash, RunContext, Task, WebSearch, tool
from sandbox_agent.chat import Visitor, chat_router
from sandboxd import AsyncClient
from tests.agent.helpers import count, sleeping, times_run
from tests.support.daemon import wait_for
from tests.support.model import Reply, bash, cited, found, search, thinking, tool_use


@tool
def note(context: RunContext, words: str) -> None:
    """Write a note, as a tool that was written for a blocking handle does."""
    context.sandbox.write_file("/tmp/note", words)


@pytest.fixture
def http(daemon, new_agent, idle_box):
    def visitor(user: Annotated[str, Header()], box: Annotated[str, Header()] = idle_box.name):
        if user == "nobody":
            raise HTTPException(401)
        return Visitor(owner=user, sandbox=box)

    def needs_approval(call, context):
        if call.input["command"] == "boom":
            raise RuntimeError("The app's password.")
        return "ask" in call.input["command"]

    asking = Bash(needs_approval=needs_approval)
    agent, app = new_agent(tools=[asking, note, Task(), WebSearch()]), FastAPI()
    app.include_router(router := chat_router(agent, visitor, client=AsyncClient(daemon.url, daemon.token)))
    server, listener = (
        uvicorn.Server(uvicorn.Config(app, log_level="error")),
        socket.create_server(("127.0.0.1", 0)),
    )
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    with httpx2.Client(
        base_url=url, headers={"user": "ann"}, timeout=120, trust_env=False, verify=False
    ) as http:
        http.routes = [(method, route.path) for route in router.routes for method in route.methods]
        yield http
    server.should_exit = True
    thread.join()


def user(text, **more):
    return {
        "id": "c",
        "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}],
        **more,
    }


def chunks_of(response):
    from pydantic_ai.ui.vercel_ai.response_types import BaseChunk  # slow, so only where it is used

    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1", response.text
    *lines, last = [line.removeprefix("data: ") for line in response.text.split("\n\n") if line[1:]]
    assert last == "[DONE]"
    known = TypeAdapter(Union[tuple(BaseChunk.__subclasses__())])  # noqa: UP007
    for line in lines:
        known.validate_json(line, by_name=False)
    return list(map(json.loads, lines))


def messages(http):
    from pydantic_ai.ui.vercel_ai.request_types import UIMessage

    found = http.get("/api/chat/c").json()["messages"]
    TypeAdapter(list[UIMessage]).validate_python(found, by_name=False)
    return found


def test_a_turn_as_use_chat_would_have_it(http, model, idle_box):
    query, url = search("q"), "https://example.com/a"
    model.script(
        Reply(
            thinking("Hm."),
            query,
            found(query, url),
            cited("So.", url),
            tool_use("task", {"prompt": "Sub."}),
            tool_use("none", {}),
        ),
        Reply("Done."),
    )
    model.script(Reply(count("ask"), bash("ask no")), Reply("Summary."), thread="Sub.")
    first = chunks_of(http.post("/api/chat", json=user("Go.", trigger="submit-message")))
    assert first[0]["type"] == "start" and first[-1]["finishReason"] == "tool-calls"
    assert http.get("/api/chat/c/stream").status_code == 204

    _, reply = history = messages(http)
    waiting = [part for part in reply["parts"] if part.get("state") == "approval-requested"]
    assert [part["approval"]["id"] for part in waiting] == [
        c["approvalId"] for c in first if "approvalId" in c
    ]
    for part, approved in zip(waiting, (True, False), strict=True):
        part |= {"state": "approval-responded", "approval": part["approval"] | {"approved": approved}}
    second = chunks_of(
        http.post("/api/chat", json={"id": "c", "messages": history, "messageId": reply["id"]})
    )
    assert second[0]["messageId"] == reply["id"] and times_run(idle_box) == 1
    assert "tool-input-available" not in [chunk["type"] for chunk in second]  # a client would show it twice

    _, reply = messages(http)
    assert reply["metadata"] == second[-1]["messageMetadata"] and reply["metadata"]["status"] == "completed"
    assert sorted((part["type"], part["state"]) for part in reply["parts"] if "toolCallId" in part) == [
        ("tool-bash", "output-available"),
        ("tool-bash", "output-denied"),
        ("tool-none", "output-error"),
        ("tool-task", "output-available"),
        ("tool-web_search", "output-available"),
    ]
    assert [part["text"] for part in reply["parts"] if "text" in part] == ["Hm.", "So.", "Done."]


def test_each_owner_has_their_own_on_every_route(http, model, idle_box):
    model.script(bash("sleep 611"))
    with http.stream("POST", "/api/chat", json=user("Private.")):
        wait_for(lambda: sleeping(idle_box))
    assert http.post("/api/chat", json=user("More.")).json()["code"] == "conversation_busy"
    for method, path in http.routes:
        body = user("Mine.", sandbox=idle_box.name) if path == "/api/chat" else {}
        body = {"title": "Mine."} if method == "PATCH" else {"text": "Mine."} if "steer" in path else body
        where = path.format(id="c", turn=0) + f"?sandbox={idle_box.name}&name=a&path=/a"
        assert http.request(method, where, json=body, headers={"user": "nobody"}).status_code == 401
        if path not in ("/api/visitor", "/api/highlight"):  # these concern no sandbox
            assert http.request(method, where, json=body, headers={"box": "moved"}).status_code == 403
        if "{id}" in path:
            status = http.request(method, where, json=body, headers={"user": "bob"}).status_code
            assert status == (204 if path.endswith("stream") else 404)
    assert http.get("/api/chat", headers={"user": "bob"}).json() == {"items": []}
    assert [(each["id"], each["status"]) for each in http.get("/api/chat").json()["items"]] == [
        ("c", "running")
    ]

    with http.stream("GET", "/api/chat/c/stream") as replay:
        assert sleeping(idle_box) and http.post("/api/chat/c/stop").status_code == 204
        replay.read()
    chunks = chunks_of(replay)
    assert [chunk["input"] for chunk in chunks if "input" in chunk] == [{"command": "sleep 611"}]
    assert chunks[-1]["messageMetadata"]["status"] == "interrupted" and not sleeping(idle_box)
    assert http.delete("/api/chat/c").status_code == 204 and http.get("/api/chat/c").status_code == 404


def test_what_cannot_be_done_is_named(http, model):
    for body, words in [
        (user(" "), "not empty"),
        (user("x", id="../x"), "An id is"),
        (user("x", trigger="regenerate-message"), "Undo it"),
        ({"id": "c"}, "Give the user's `message`"),
        ({"message": {}}, "`id`"),
        ({"id": "c", "message": {"role": "user", "parts": [{"type": "video"}]}}, "text and files only"),
        ({"id": "c", "message": {"role": "user", "parts": [{"type": "file", "url": "/a"}]}}, "a data URL"),
        ({"id": "c", "message": {"role": "assistant", "parts": []}}, "no stopped turn"),
    ]:
        assert words in http.post("/api/chat", json=body).json()["detail"]
    assert "Content-Type" in http.post("/api/chat", content=json.dumps(user("x"))).json()["detail"]

    model.script(bash("boom"))
    live = http.post("/api/chat", json=user("Go."))
    *_, finish, error = chunks_of(live)
    assert finish["finishReason"] == error["type"] == "error"
    assert "password" not in live.text + http.get("/api/chat/c").text


def test_a_limit_holds_against_a_client_that_resends_by_itself(http, model, idle_box):
    model.script(*(tool_use("note", {"words": "again"}) for _ in range(3)), "Done.")
    assert (
        chunks_of(http.post("/api/chat", json=user("Go.")))[-1]["messageMetadata"]["status"] == "repetition"
    )
    assert idle_box.read_file("/tmp/note") == b"again"
    resent = {"id": "c", "messages": messages(http)}
    assert http.post("/api/chat", json=resent).json()["code"] == "limit_reached"
    assert chunks_of(http.post("/api/chat", json=resent | {"continue": True}))[-1]["finishReason"] == "stop"
    assert http.post("/api/chat/c/steer", json={"text": "Late."}).json()["code"] == "no_turn"


def test_only_files_that_the_answer_names_are_served_and_never_as_a_page(http, model):
    model.script(
        bash("cd /tmp; echo '<script>' | tee a.html b.js c.svg"), "`/tmp/a.html` `/tmp/b.js` `/tmp/c.svg`"
    )
    chunks_of(http.post("/api/chat", json=user("Go.")))
    for name, kind in (
        ("a.html", "application/octet"),
        ("b.js", "application/octet"),
        ("c.svg", "image/svg"),
    ):
        reply = http.get("/api/chat/c/turns/0/file", params={"name": f"/tmp/{name}"})
        assert reply.text == "<script>\n" and reply.headers["content-type"].startswith(kind)
        assert reply.headers["content-disposition"] == f"attachment; filename*=UTF-8''{name}"
        assert reply.headers["content-security-policy"].startswith("sandbox;")
    for path in ("0/file?name=/etc/passwd", "1/file?name=/tmp/a.html", "0/diff?path=/etc/passwd"):
        assert http.get(f"/api/chat/c/turns/{path}").status_code == 404


def test_no_diff_shows_a_file_that_the_agents_user_cannot_read(http, model, box):
    def meanwhile(_):
        box.exec("echo secret > closed; chmod 600 closed; echo plain > open", user="root").check()
        return bash("true")

    model.script(meanwhile, "`open` and `closed`: [a](open), [b](closed)")
    http.headers["box"] = box.name
    assert chunks_of(http.post("/api/chat", json=user("Go.")))[-1]["messageMetadata"]["files"].keys() == {
        "open"
    }
    assert "+plain" in http.get("/api/chat/c/turns/0/diff?path=/workspace/open").json()["patch"]
    assert http.get("/api/chat/c/turns/0/diff?path=/workspace/closed").status_code == 403
