"""The API as a caller without our client meets it."""

import json

import pytest

from tests.support import images


def problem(reply, status, code):
    assert reply.headers["content-type"] == "application/problem+json"
    body = reply.json()
    assert (reply.status_code, body["status"], body["code"]) == (status, status, code), body
    return body["detail"]


def test_every_route_needs_the_token(daemon):
    paths = daemon.http.get(f"{daemon.url}/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes = [route for route in routes if route[1] not in ("/healthz", "/livez")]
    assert len(routes) > 10
    for method, path in routes:
        for header in (b"", b"Bearer wrong", b"Bearer \xff", b"Basic " + daemon.token.encode()):
            reply = daemon.http.request(method, daemon.url + path, headers={"authorization": header})
            problem(reply, 401, "unauthorized")
    assert daemon.http.get(f"{daemon.url}/healthz", headers={"authorization": ""}).status_code == 200


def test_the_main_job(daemon, name):
    http, url = daemon.http, f"/sandboxes/{name}"
    assert [http.put(url).status_code for _ in range(2)] == [201, 200]
    assert http.put(url, json={"cpus": 1, "persistent": True}).json()["ignored_settings"] == ["cpus"]
    assert http.put(f"{url}/files?path=a&mode=0600", content=b"hi").json()["mode"] == "0600"
    assert http.post(f"{url}/stop").json()["state"] == "stopped"
    form = {"content-type": "application/x-www-form-urlencoded"}  # as from `curl -d`
    assert http.post(f"{url}/exec", content='{"command": "cat a"}', headers=form).json()["stdout"] == "hi"
    lines = http.post(f"{url}/exec", json={"argv": ["cat", "a"]}, headers={"accept": "application/x-ndjson"})
    assert [json.loads(line)["type"] for line in lines.iter_lines()] == ["start", "stdout", "exit"]
    started = http.post(f"{url}/exec", json={"command": "sleep 100", "background": True})
    assert started.status_code == 202
    assert http.post(f"{url}/commands/{started.json()['id']}/signal").status_code == 200
    assert http.delete(url).status_code == 204
    problem(http.post(f"{url}/exec", json={"command": "true"}), 404, "sandbox_not_found")


@pytest.mark.parametrize("name", [".a", "-a", "a b", "é", "a" * 129, "a%0A", "a%00", "a:b"])
def test_a_wrong_name(daemon, name):
    assert "A-Z a-z 0-9" in problem(daemon.http.put(f"/sandboxes/{name}"), 422, "invalid_name")


@pytest.mark.parametrize(
    ("call", "body", "naming"),
    [
        ("PUT ", '{"memory": 1}', "`memory` is not a field"),
        ("PUT ", '{"memory_mb": 1}', "`memory_mb`"),
        ("PUT ", '{"cpus": NaN}', "`cpus`"),
        ("PUT ", '{"idle_timeout": -1}', "`idle_timeout`"),
        ("PUT ", '{"image": "a b"}', "`image`"),
        ("PUT ", '{"image": "a/../../info"}', "`image`"),
        ("PUT ", '{"env": {"A=B": ""}}', "without ="),
        ("PUT ", '{"env": {"A": 1}}', "`env.A`"),
        ("PUT ", '{"labels": {"a": "\\ud800"}}', "`labels.a`"),
        ("PUT ", "{'a': 1}", "not valid JSON"),
        ("PUT ", b'{"a": "\xff"}', "UTF-8"),
        ("PUT ", "[]", "The body"),
        ("PATCH ", '{"image": "other"}', "`image` is not a field"),
        ("PATCH ", '{"cpus": null}', "`cpus`"),
        ("POST /exec", "", "The body"),
        ("POST /exec", "{}", "either `command` or `argv`"),
        ("POST /exec", '{"command": "a", "argv": ["a"]}', "either `command` or `argv`"),
        ("POST /exec", '{"command": "a\\u0000"}', "NUL"),
        ("POST /exec", '{"command": "a", "shell": "../x"}', "`shell`"),
        ("POST /exec", '{"command": "a", "stdin": "!", "encoding": "base64"}', "`stdin` is not valid base64"),
        ("POST /commands/a/signal", '{"signal": "SIGNOPE"}', "SIGTERM"),
        ("PUT /files?path=a&mode=9", "", "`mode`"),
        ("GET /files", "", "`path`"),
        ("PUT /files?path=n%FF", "", "not UTF-8"),
        ("POST /stop?evict=true", "", "`evict` is not a query parameter"),
    ],
)
def test_a_wrong_field(daemon, name, call, body, naming):
    method, path = call.split(" ")
    reply = daemon.http.request(method, f"/sandboxes/{name}{path}", content=body)
    assert naming in problem(reply, 422, "invalid_request")
    problem(daemon.http.get(f"/sandboxes/{name}"), 404, "sandbox_not_found")


def test_other_refusals(daemon, name):
    problem(daemon.http.post(f"/sandboxes/{name}/exec", content=b" " * (17 << 20)), 413, "body_too_large")
    problem(
        daemon.http.put(f"/sandboxes/{name}", json={"image": "127.0.0.1:1/UPPER"}), 422, "image_not_found"
    )
    problem(daemon.http.get("/nothing"), 404, "no_route")
    problem(daemon.http.post("/sandboxes"), 405, "no_route")
    problem(daemon.http.get("/sandboxes?cursor=x"), 422, "invalid_cursor")


def test_listing(daemon, name):
    def listed(**filters):
        return [
            info.name.removeprefix(name) for info in daemon.client.sandboxes(**{"prefix": name, **filters})
        ]

    for suffix, labels in (("_a", {"team": "x=%'"}), ("_A", {"team": "y", "a.b/c": "1"}), ("-b", {})):
        daemon.client.sandbox(name + suffix, image=images.busybox(), labels=labels, wake=suffix == "-b")
    assert listed() == ["-b", "_A", "_a"]
    assert listed(prefix=f"{name}_a") == listed(labels={"team": "x=%'"}) == ["_a"]
    assert listed(labels={"team": "y", "a.b/c": "1"}) == ["_A"]
    assert listed(state="running") == ["-b"]

    query = {"prefix": name, "label": "team", "limit": 1}
    first = daemon.http.get("/sandboxes", params=query).json()
    daemon.client.sandbox(f"{name}_A", create=False).delete()
    second = daemon.http.get("/sandboxes", params=query | {"cursor": first["next_cursor"]}).json()
    assert [item["name"] for item in first["items"] + second["items"]] == [f"{name}_A", f"{name}_a"]
    assert second["next_cursor"] is None
