"""What E2B's credentials reach. Every route in the dialect's table is tested unasked."""

import base64
import hashlib
from types import SimpleNamespace

import httpx2
import pytest

from sandboxd.api.e2b.calls import Style
from sandboxd.api.e2b.frames import HEADER, MEDIA_TYPE, frame
from sandboxd.api.e2b.routes import ROUTES
from sandboxd.names import to_e2b_key
from tests.access.conftest import issue, theirs  # noqa: F401
from tests.support import images
from tests.support.boxes import run

INNER = [route for route in ROUTES if route.style is not Style.API]
BY_ID = [route for route in ROUTES if "{sandbox}" in route.path]


@pytest.fixture
def http(daemon):
    with httpx2.Client(base_url=daemon.url, trust_env=False, timeout=120) as http:
        yield http


@pytest.fixture
def mine(daemon, http, issue, name):  # noqa: F811
    """A sandbox, a token for it alone, and what `connect` gave that token."""
    box, token = daemon.client.sandbox(name, image=images.busybox()), issue(f"{name}*")
    box.write_file("/private", "mine")
    return SimpleNamespace(box=box, token=token, **connect(http, token.value, name))


def connect(http, token, name):
    reply = (
        http.post(f"/e2b/v2/sandboxes/{name}/connect", headers={"x-api-key": token}).raise_for_status().json()
    )
    return {"use": reply["envdAccessToken"], "visit": reply["trafficAccessToken"]}


def refusal(http, route, headers, sandbox=""):
    """The status of a call, or in a stream the error's code."""
    path = (
        route.path.replace("{sandbox}", sandbox)
        .replace("{context}", "default")
        .replace("{reference:path}", sandbox)
    )
    reply = http.request(route.method, path, headers=headers)
    if route.style is Style.STREAM:
        return httpx2.Response(200, content=reply.content[HEADER.size :]).json()["error"]["code"]
    return reply.status_code


def signed(key, path="/private"):
    digest = base64.b64encode(hashlib.sha256(f"{path}:read::{key}".encode()).digest()).decode()
    return {"path": path, "signature": f"v1_{digest.rstrip('=')}"}


def read(http, name, key, **headers):
    return http.get(
        "/e2b/files?path=/private", headers={"e2b-sandbox-id": name, "x-access-token": key, **headers}
    )


def test_no_route_is_open(http, theirs):  # noqa: F811
    assert len(ROUTES) > 35
    for route in ROUTES:
        assert refusal(http, route, {"e2b-sandbox-id": theirs.name}, theirs.name) in (
            401,
            "unauthenticated",
        ), route


def test_no_header_id_or_signature_reaches_another_sandbox(daemon, http, mine, theirs):  # noqa: F811
    theirs.stop()
    before, their_id, my_id = theirs.info(), theirs.info().id, mine.box.info().id
    port = daemon.settings["port"]
    for route in BY_ID:
        for reference in (theirs.name, their_id):
            assert refusal(http, route, {"x-api-key": mine.token.value}, reference) == 403, route
    places = [{"e2b-sandbox-id": theirs.name}, {"e2b-sandbox-id": their_id}]
    places += [{"e2b-sandbox-id": mine.box.name, "host": f"49983-{theirs.name}.localhost:{port}"}]
    forged = [key.replace(my_id, their_id) for key in (mine.use, mine.visit)]
    for route in INNER:
        for place in places:
            for use, visit in ((mine.use, mine.visit), forged):
                headers = place | {
                    "x-access-token": use,
                    "e2b-traffic-access-token": visit,
                    "x-api-key": mine.token.value,
                }
                assert refusal(http, route, headers) in (401, "unauthenticated"), route
    assert http.get("/files", params=signed(mine.use)).text == "mine"
    assert http.get("/files", params=signed(mine.use), headers=places[0]).status_code == 401
    assert http.get("/files", params=signed(forged[0])).status_code == 401
    api = {"x-api-key": to_e2b_key(mine.token.value)}
    assert [info["sandboxID"] for info in http.get("/e2b/v2/sandboxes", headers=api).json()] == [
        mine.box.name
    ]
    assert theirs.info() == before


def test_anothers_snapshots_and_templates_are_out_of_reach(daemon, http, mine, name):
    other = daemon.client.sandbox(label := f"other-{name}", image=images.busybox())
    snapshot, api = other.snapshot(label).id, {"x-api-key": mine.token.value}
    daemon.client.put_template(f"{label}-template", sandbox=other.name)
    other.delete()
    try:
        for reference in (snapshot, label, f"{label}-template"):
            assert (
                http.post("/e2b/v2/sandboxes", json={"templateID": reference}, headers=api).status_code == 403
            )
            assert http.delete(f"/e2b/templates/{reference}", headers=api).status_code == 404
            assert http.get("/e2b/snapshots", params={"name": reference}, headers=api).json() == []
    finally:
        daemon.client.delete_template(f"{label}-template")
        daemon.client.snapshot(snapshot).delete()


def test_a_limited_token_cannot_supply_a_snapshot_under_anothers_name(daemon, http, mine, name):
    planted = mine.token.client.sandbox(f"{name}-planted", image=images.busybox(), wake=False)
    planted.snapshot(name)
    reply = http.post("/e2b/v2/sandboxes", json={"templateID": name}, headers={"x-api-key": daemon.token})
    planted.delete(purge=True)
    assert reply.status_code == 404


def test_each_key_has_one_purpose(http, mine):
    assert read(http, mine.box.name, mine.use).text == "mine"
    for key in (mine.visit, mine.token.value):
        assert read(http, mine.box.name, key).status_code == 401
    for key in (mine.use, mine.visit):
        assert http.get("/e2b/v2/sandboxes", headers={"x-api-key": key}).status_code == 401
        assert http.get("/v1/whoami", headers={"authorization": f"Bearer {key}"}).status_code == 401
    assert http.get("/files", params=signed(mine.visit)).status_code == 401


def test_keys_end_with_their_token_or_sandbox(daemon, http, mine):
    name, operators = mine.box.name, connect(http, daemon.token, mine.box.name)["use"]
    headers = {"e2b-sandbox-id": name, "x-access-token": mine.use, "content-type": MEDIA_TYPE}
    start = frame({"process": {"cmd": "sleep", "args": ["1234"]}})
    with http.stream("POST", "/e2b/process.Process/Start", content=start, headers=headers) as reply:
        parts = reply.iter_raw()
        assert b'"pid"' in next(parts)
        daemon.client.revoke_token(mine.token.name)
        with pytest.raises(httpx2.RemoteProtocolError):
            list(parts)
    assert (
        read(http, name, mine.use).status_code
        == http.get("/files", params=signed(mine.use)).status_code
        == 401
    )
    mine.box.delete()
    daemon.client.sandbox(name, image=images.busybox()).write_file("/private", "the next owner's")
    assert read(http, name, operators).status_code == 502
    assert http.get("/files", params=signed(operators)).status_code == 401


def test_a_read_only_token_only_reads(http, issue, theirs):  # noqa: F811
    theirs.stop()
    before, api = theirs.info(), {"x-api-key": issue("*", read_only=True).value}
    for route in ROUTES:
        if route.style is Style.API:
            assert refusal(http, route, api, theirs.name) == (200 if route.method == "GET" else 403), route
    assert "sandboxkey" not in http.get(f"/e2b/sandboxes/{theirs.name}", headers=api).text
    assert theirs.info() == before


def test_caps_and_the_audit_trail_hold(daemon, http, issue, name):  # noqa: F811
    daemon.client.sandbox(source := f"{name}-source", image=images.busybox(), wake=False)
    daemon.client.put_template(name, sandbox=source)
    token = issue(f"{name}-x*", templates=[name], max_sandboxes=1)
    api = {"x-api-key": token.value}
    first, second = (http.post("/e2b/sandboxes", json={"templateID": name}, headers=api) for _ in range(2))
    daemon.client.delete_template(name)
    made = first.json()["sandboxID"]
    assert made.startswith(f"{name}-x") and second.status_code == 429
    [fork] = http.post(f"/e2b/sandboxes/{made}/fork", headers=api).json()
    assert fork["error"]["code"] == 429
    inner = {"e2b-sandbox-id": made, "x-access-token": first.json()["envdAccessToken"]}
    http.post("/e2b/files?path=/note", content=b"x", headers=inner).raise_for_status()
    entries = [(entry.token, entry.action, entry.status) for entry in daemon.client.audit(sandbox=made)]
    assert {(token.name, "e2b_create_sandbox", 201), (token.name, "e2b_write_files", 200)} <= set(entries)


def test_e2bs_own_hosts(daemon, http, mine):
    domain, name = f"localhost:{daemon.settings['port']}", mine.box.name
    api = {"host": f"api.{domain}", "x-api-key": mine.token.value}
    assert http.get(f"/sandboxes/{name}", headers=api).json()["domain"] == domain
    inner = {"host": f"49983-{name}.{domain}"}
    assert http.get("/files", params=signed(mine.use), headers=inner).text == "mine"
    assert (
        http.get("/health", headers=inner | {"e2b-sandbox-id": name, "x-access-token": mine.use}).status_code
        == 204
    )
    assert http.get("/health", headers=inner).headers["sandboxd-error"] == "preview_not_found"


def test_a_name_does_not_open_a_public_port_and_apps_never_see_our_keys(daemon, http, mine):
    script = "#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\n'; env\n"
    mine.box.write_file("/www/cgi-bin/env", script, mode=0o755)
    run(mine.box, "httpd -p 8000 -h /www")
    by_id = {"host": mine.box.expose(8000, public=True).url.removeprefix("http://")}
    by_name = {"host": f"8000-{mine.box.name}.localhost"}
    assert http.get("/cgi-bin/env", headers=by_name).status_code == 401
    secrets = {"x-api-key": to_e2b_key(mine.token.value), "e2b-traffic-access-token": mine.visit}
    seen = http.get("/cgi-bin/env", headers=by_name | secrets).raise_for_status().text
    assert "REQUEST_METHOD" in seen and not any(value in seen for value in secrets.values())
    assert "the app's own" in http.get("/cgi-bin/env", headers=by_id | {"x-api-key": "the app's own"}).text
    cookie = {"cookie": f"sandboxd_key={mine.box.expose(8000).key}"}
    for page, status in ((by_name["host"], 200), ("8000-another.localhost", 403)):
        assert (
            http.get("/cgi-bin/env", headers=by_name | cookie | {"origin": f"http://{page}"}).status_code
            == status
        )
    mine.box.expose(8000, public=True)
    assert "sandboxd-error" not in http.get("/e2b/health", headers=by_id).headers
