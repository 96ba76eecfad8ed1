"""Every route in the daemon's own table, against tokens that it is not for. A new route is tested unasked."""

import asyncio
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import httpx2
import pytest
from websockets import InvalidStatus

from tests.support.browsing import open_socket

# What a browser or a probe may have without a token. None holds anything of a sandbox's.
OPEN = {"/", "/static/{name}", "/sign-in", "/sign-out", "/healthz", "/livez", "/openapi.json"}
PARAMETERS = {"port": "8000", "service": "web", "secret": "key", "id": "one"}


class Route(NamedTuple):
    method: str
    path: str
    rule: str | None
    query: set[str]


def new_app():
    from sandboxd.api import create_app
    from sandboxd.dashboard import add_console
    from sandboxd.web import BrowserAuth

    ctx, browser_auth = mock.MagicMock(), BrowserAuth("console", "token")
    ctx.gateway.previews.origin_of.return_value = None
    add_console(app := create_app(ctx, "token", browser_auth), browser_auth)
    return app


@pytest.fixture(scope="module")
def routes():
    from sandboxd.api.middleware import permissions

    app = new_app()
    found = []
    for methods, _, route in permissions.RouteTable(app.routes).routes:
        if route.path not in OPEN:
            rule = permissions.rule_of(route.endpoint)
            query = {parameter.alias for parameter in route.dependant.query_params}
            found += [Route(method, route.path, rule and rule.name, query) for method in methods]
    assert len(found) > 55 and "WEBSOCKET" in {route.method for route in found}
    return found


def call(daemon, holder, route, box):
    """As well-formed as it can be, so that only the token stands in the way."""
    values = PARAMETERS | {"name": box.name} | ({"id": box.first} if "/v1/snapshots/" in route.path else {})
    url = daemon.url + route.path.format(**values)
    if route.method == "WEBSOCKET":
        headers = {"authorization": f"Bearer {holder.value}"} if holder.value else {}
        with (
            pytest.raises(InvalidStatus) as refusal,
            open_socket(url, additional_headers=headers),
        ):
            pass
        return httpx2.Response(refusal.value.response.status_code, content=bytes(refusal.value.response.body))
    query = {
        key: value for key, value in {"path": "/private", "sandbox": box.name}.items() if key in route.query
    }
    body = {"select": {"prefix": box.name}} if "/fleet/" in route.path else None
    return holder.http.request(route.method, url, params=query, json=body)


def state_of(box):
    return box.info(), list(box.sessions()), list(box.snapshots()), box.ports()


def test_every_route_has_chosen_its_rule(routes):
    assert [route for route in routes if route.path.startswith("/v1") and not route.rule] == []


def test_no_route_is_open_but_the_listed_ones(daemon, routes, theirs):
    with httpx2.Client(trust_env=False) as http:
        nobody = SimpleNamespace(value=None, http=http)
        for route in routes:
            answer = call(daemon, nobody, route, theirs)
            assert (answer.status_code, answer.json()["code"]) == (401, "unauthorized"), route
        for path in OPEN - {"/sign-out"}:
            assert http.get(daemon.url + path.format(name="base.css")).status_code in (200, 303), path


@pytest.mark.parametrize("path", ["/new", "/healthz/new", "/v2/sandboxes", "/mounted/file"])
def test_a_new_route_needs_a_token_wherever_it_is(path):
    from starlette.responses import Response

    app = new_app()
    for new in ("/new", "/healthz/new", "/v2/sandboxes"):
        app.get(new)(lambda: "private")
    app.mount("/mounted", Response("private"))

    async def server(scope, receive, send):
        await app(scope | {"state": {}}, receive, send)

    async def status(**headers):
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(server)) as http:
            return (await http.get(f"http://localhost{path}", headers=headers)).status_code

    assert (asyncio.run(status()), asyncio.run(status(authorization="Bearer token"))) == (401, 200)


def test_a_token_for_other_names_gets_nothing(daemon, routes, issue, theirs):
    theirs.stop()
    name, before = theirs.name, state_of(theirs)
    stranger = issue(name[:-1], name.upper(), f"{name}-*", f"*-{name}")
    for route in routes:
        answer = call(daemon, stranger, route, theirs)
        if route.path.startswith("/v1/sandboxes/"):
            assert (answer.status_code, answer.json()["code"]) == (403, "sandbox_not_allowed"), route
        elif route.path.startswith("/v1/snapshots/"):
            assert (answer.status_code, answer.json()["code"]) == (404, "snapshot_not_found"), route
        elif route.path == "/v1/whoami":
            assert answer.json()["name"] == stranger.name
        elif answer.status_code not in (401, 403):
            assert answer.status_code == 200 and (route.method == "GET" or "/fleet/" in route.path), route
            assert not answer.json().get("items", answer.json()), route
    assert state_of(theirs) == before


def test_a_reading_token_neither_changes_nor_wakes(daemon, routes, issue, theirs):
    theirs.stop()
    reader, before = issue("*", read_only=True), state_of(theirs)
    for route in routes:
        answer = call(daemon, reader, route, theirs)
        if route.path == "/v1/templates/{name}" and route.method == "GET":
            assert answer.json()["code"] == "template_not_allowed"
        elif route.rule in ("READS", "FILTERS") and route.method != "POST":
            assert (route.method, answer.status_code) == ("GET", 200), (route, answer.text)
        else:
            assert answer.status_code in (401, 403), route
        assert theirs.preview.key not in answer.text, route
    followed = reader.http.get(f"/sandboxes/{theirs.name}/services/web/logs?follow=true")
    assert followed.json()["code"] == "read_only_token"
    assert state_of(theirs) == before


def test_only_the_operator_administers(daemon, routes, issue, theirs):
    almost = issue("*")
    closed = [
        route
        for route in routes
        if route.path.startswith(("/v1/tokens", "/v1/audit", "/v1/store", "/v1/webhooks"))
    ]
    assert len(closed) >= 9
    for route in closed:
        assert call(daemon, almost, route, theirs).json()["code"] == "operator_only", route


def test_a_route_with_no_rule_or_no_subject_is_refused():
    from fastapi import FastAPI

    from sandboxd import Grant, PermissionDeniedError
    from sandboxd.api.middleware.permissions import RouteTable, authorize, reads
    from sandboxd.service import Caller

    app = FastAPI()
    app.get("/v1/sandboxes/{name}/new")(lambda name: None)
    app.websocket("/v1/sandboxes/{name}/new")(lambda name: None)
    app.get("/v1/elsewhere/{name}")(reads(lambda name: None))
    grant = Grant(id="1", name="wide", sandboxes=["*"], read_only=False, expires_at=None)
    for scope in (
        {"method": "GET", "path": "/v1/sandboxes/a/new"},
        {"path": "/v1/sandboxes/a/new"},
        {"method": "GET", "path": "/v1/elsewhere/a"},
    ):
        with pytest.raises(PermissionDeniedError, match="daemon's own token"):
            asyncio.run(authorize(Caller(None, grant), RouteTable(app.routes).find(scope)))
