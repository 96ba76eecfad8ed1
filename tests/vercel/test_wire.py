"""What Vercel's JavaScript SDK requires of replies, and what tokens reach. Every route is tested unasked."""

import io
import json
import tarfile

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd.api.middleware.permissions import WEBSOCKET, Rule
from sandboxd.api.vercel.routes import ROUTES
from tests.access.conftest import issue, theirs  # noqa: F401
from tests.support import images
from tests.support.daemon import wait_for

HTTP_ROUTES = [route for route in ROUTES if route.method != WEBSOCKET]
TIMES = {"createdAt": int, "updatedAt": int}
REQUIRED = {
    "sandbox": {"name": str, "persistent": bool, "currentSessionId": str, "status": str} | TIMES,
    "session": dict.fromkeys(("id", "region", "status", "cwd"), str)
    | dict.fromkeys(("memory", "vcpus", "timeout", "requestedAt"), int)
    | TIMES,
    "command": dict.fromkeys(("id", "name", "cwd", "sessionId"), str)
    | {"args": list, "exitCode": int | None, "startedAt": int},
    "snapshot": dict.fromkeys(("id", "sourceSessionId", "region", "status"), str)
    | {"sizeBytes": int}
    | TIMES,
    "route": {"url": str, "subdomain": str, "port": int},
    "pagination": {"count": int, "next": str | None},
    "error": {"code": str, "message": str},
}
KINDS = {kind: kind for kind in REQUIRED} | {f"{kind}s": kind for kind in REQUIRED} | {"sandboxes": "sandbox"}


def checked(document):
    """Check that every object has its required fields, and that nothing else is null."""
    for key, value in document.items():
        assert value is not None or key in ("exitCode", "next"), key
        for item in value if isinstance(value, list) else [value]:
            for field, kind in REQUIRED.get(KINDS.get(key), {}).items():
                assert isinstance(item[field], kind), (key, field)
            if isinstance(item, dict):
                checked(item)
    return document


@pytest.fixture
def api(daemon):
    """Makes a client that calls as version 3 of the JavaScript SDK does, with /api and a `teamId`."""
    with httpx2.Client(base_url=daemon.url, trust_env=False, timeout=120) as http:

        def call(method, path, token=daemon.token, headers=(), **options):
            url = httpx2.URL(path if path.startswith("/vercel") else f"/vercel/api/v2/sandboxes{path}")
            headers = {"authorization": f"Bearer {token}".strip(), **dict(headers)}
            reply = http.request(method, url.copy_add_param("teamId", "any"), headers=headers, **options)
            if reply.headers["content-type"] == "application/x-ndjson":
                reply.lines = [checked(json.loads(line)) for line in reply.text.split("\n") if line]
            elif reply.headers["content-type"] == "application/json":
                checked(reply.json())
            return reply

        yield call


def archive(**members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, kind in members.items():
            (member := tarfile.TarInfo(name)).type = kind
            tar.addfile(member)
    return buffer.getvalue()


def path_of(route, box):
    values = {"sandbox": box.name, "session": box.info().session.id, "snapshot": box.first, "command": "one"}
    return route.path.format(**values)


def test_every_reply_has_what_javascript_requires(api, name):
    called = []

    def ok(method, path, **options):
        reply = api(method, path, **options).raise_for_status()
        called.append(ROUTES.find(method, f"/sandboxes{path.partition('?')[0]}")[0])
        return reply

    policy = {"allow": ["site.test"], "subnets": {"allow": ["192.0.2.0/24"]}}
    new = {"projectId": "p", "name": name, "image": images.busybox(), "ports": [80], "networkPolicy": policy}
    made = ok("POST", "", json=new).json()
    assert made.keys() == {"sandbox", "session", "routes"} and len(made["routes"]) == 1
    read_back = {"mode": "custom", "allowedDomains": ["site.test"], "allowedCIDRs": ["192.0.2.0/24"]}
    assert made["session"]["networkPolicy"] == read_back
    s = f"/sessions/{made['session']['id']}"
    rules = [{"domain": "site.test", "headers": {"X-Key": "secret"}}]
    changed = ok("POST", f"{s}/network-policy", json=read_back | {"injectionRules": rules}).json()["session"]
    assert changed["networkPolicy"]["injectionRules"] == [{"domain": "site.test", "headerNames": ["X-Key"]}]

    run = {"command": "echo", "args": ["hi"], "env": {}, "sudo": False, "wait": True}
    start, end = (line["command"] for line in ok("POST", f"{s}/cmd", json=run).lines)
    assert (start["exitCode"], end["exitCode"]) == (None, 0)
    assert ok("GET", f"{s}/cmd/{start['id']}/logs").lines == [{"stream": "stdout", "data": "hi\n"}]
    cat = (
        f"{s}/cmd/"
        + ok("POST", f"{s}/cmd", json={"command": "cat", "attachStdin": True}).json()["command"]["id"]
    )
    for _ in range(2):
        assert ok("POST", f"{cat}/stdin", json={"data": "aGk=", "offset": 0}).json() == {"bytesWritten": 2}
    ok("POST", f"{cat}/kill", json={"signal": 15})
    assert ok("GET", f"{cat}?wait=true").json()["command"]["exitCode"] == 143
    assert len(ok("GET", f"{s}/cmd").json()["commands"]) == 2

    ok("POST", f"{s}/fs/mkdir", json={"path": "/work"})
    ok("POST", f"{s}/fs/write", content=archive(empty=tarfile.REGTYPE), headers={"x-cwd": "/work"})
    assert ok("POST", f"{s}/fs/read", json={"path": "empty", "cwd": "/work"}).content == b""
    assert api("POST", f"{s}/fs/read", json={"path": "gone"}).status_code == 404
    for body in (archive(link=tarfile.SYMTYPE), archive(cut=tarfile.REGTYPE)[:30], b"text"):
        assert api("POST", f"{s}/fs/write", content=body).json()["error"]["code"] == "invalid_archive"

    assert ok("POST", f"{s}/extend-timeout", json={"duration": 1000}).json()["session"]["timeout"] == 301_000
    ok("POST", f"{s}/interactive", json={})
    ok("PATCH", f"/{name}", json={"keepLastSnapshots": {"count": 1}, "networkId": None})
    ok("POST", f"/{name}/fork", json={"name": f"{name}-fork"})
    snapshot = ok("POST", f"{s}/snapshot").json()["snapshot"]["id"]
    assert api("POST", f"{s}/cmd", json=run).status_code == 410
    assert ok("POST", f"{s}/stop").json()["session"]["status"] == "stopped"
    assert ok("GET", f"/{name}?resume=true").json()["resumed"] is True
    for path in ("", "/sessions", "/snapshots"):
        assert ok("GET", f"{path}?project=p&limit=1").json()["pagination"]["next"]
    for method, path in (
        ("GET", s),
        *((m, f"/snapshots/{snapshot}") for m in ("GET", "DELETE")),
        ("DELETE", f"/{name}"),
    ):
        ok(method, path)
    assert set(called) == set(HTTP_ROUTES)


def test_bad_input_is_refused_in_vercels_words(api, small):
    new = {"name": f"{small.name}-new", "image": images.busybox()}
    cases = {
        "`resources.vcpus`": {"resources": {"vcpus": 1e308}},
        "`resources.memory`": {"resources": {"memory": 1}},
        "`runtime`": {"runtime": "node24"},
        "subnets.allow": {"networkPolicy": {"subnets": {"allow": ["*"]}}},
        "`networkPolicy`": {"networkPolicy": {"allow": ["a b"]}},
        "`source.url`: must": {"networkPolicy": {"mode": "deny-all"}, "source": {"type": "git", "url": "x"}},
    }
    for words, options in cases.items():
        reply = api("POST", "", json=new | options)
        assert reply.status_code == 400 and words in reply.json()["error"]["message"]
    unknown = f"/sessions/{small.info().session.id}/cmd/unknown"
    assert api("GET", f"{unknown}/logs").status_code == 404
    assert api("POST", f"{unknown}/stdin", json={"data": "!!!"}).status_code == 400


def test_a_time_limit_never_deletes(api, small):
    small.set_deadline(600, action="delete")
    api("PATCH", f"/{small.name}", json={"timeout": 900_000}).raise_for_status()
    assert (small.info().deadline.seconds, small.info().deadline.action) == (900, "stop")


def test_no_route_is_open(api, theirs):  # noqa: F811
    for route in HTTP_ROUTES:
        for token in ("", "wrong"):
            assert api(route.method, path_of(route, theirs), token).status_code == 401, route


def test_a_limited_token_cannot_reach_anothers_session(api, issue, theirs, small):  # noqa: F811
    theirs.exec("true")
    mine, before = issue(small.name).value, theirs.info()
    for route in (route for route in HTTP_ROUTES if "{" in route.path):
        expected = 403 if "{sandbox}" in route.path else 404
        assert api(route.method, path_of(route, theirs), mine).status_code == expected, route
    assert api("GET", f"/sessions/{before.id}", mine).status_code == 404
    assert api("GET", f"/sessions?name={theirs.name}", mine).status_code == 403
    for kind in ("", "sessions", "snapshots"):
        assert (
            theirs.name not in (text := api("GET", f"/{kind}".rstrip("/"), mine).text)
            and theirs.first not in text
        )
    source = {"type": "snapshot", "snapshotId": theirs.first}
    other = issue(f"{small.name}-*").value
    assert api("POST", "", other, json={"source": source}).status_code == 404
    assert api("PATCH", f"/{small.name}", mine, json={"currentSnapshotId": theirs.first}).status_code == 404
    assert api("POST", f"/{small.name}/fork", mine, json={"name": "elsewhere"}).status_code == 403
    assert theirs.info() == before


def test_a_read_only_token_changes_and_wakes_nothing(api, issue, theirs, small):  # noqa: F811
    theirs.exec("true")
    token = issue("*", read_only=True).value
    for route in HTTP_ROUTES:
        expected = 200 if route.rule in (Rule.READS, Rule.FILTERS) else 403
        assert api(route.method, path_of(route, theirs), token).status_code == expected, route
    assert api("GET", f"/sessions/{theirs.info().session.id}/cmd/one?wait=true", token).status_code == 403
    small.stop()
    assert (
        api("GET", f"/{small.name}?resume=true", token).status_code == 403 and small.info().state == "stopped"
    )


def test_a_terminals_key_is_for_one_session_and_ends_with_its_token(daemon, api, issue, theirs, small):  # noqa: F811
    def status(url, key):
        with pytest.raises(InvalidStatus) as refusal:
            connect(f"{url}?token={key}", proxy=None)
        return refusal.value.response.status_code

    theirs.exec("true")
    token, session = issue(small.name), small.info().session.id
    url, key = api("POST", f"/sessions/{session}/interactive", token.value).json().values()
    assert status(url.replace(session, theirs.info().session.id), key) == status(url, token.value) == 401
    assert api("GET", f"/sessions/{session}", key).status_code == 401
    small.stop()
    assert status(url, key) == 410
    small.exec("true")
    ended, session = session, small.info().session.id
    assert status(url.replace(ended, session), key) == 401

    url, key = api("POST", f"/sessions/{session}/interactive", token.value).json().values()
    with connect(f"{url}?token={key}", proxy=None) as socket:
        socket.send(json.dumps({"type": "start", "command": "sh", "args": ["-c", "echo up; sleep 600"]}))
        assert socket.recv(60).startswith(b"up")
        daemon.client.revoke_token(token.name)
        wait_for(lambda: socket.close_code)
    assert status(url, key) == 401
    wait_for(lambda: not list(small.terminals()))
    assert wait_for(
        lambda: "vercel_run_terminal" in [entry.action for entry in daemon.client.audit(token=token.name)]
    )
