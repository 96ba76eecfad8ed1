"""The documented limits are those in the code, and past one comes a refusal that loses nothing."""

import json
import re
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from sandboxd import models
from sandboxd.api import bodies
from sandboxd.api.e2b.routes import files
from sandboxd.api.middleware import http_limits
from sandboxd.api.previews import websocket
from sandboxd.db import events, webhooks
from sandboxd.guest.fs import handlers, watch
from sandboxd.guest.net import addresses
from sandboxd.guest.process import contexts, journal, terminals
from sandboxd.guest.protocol import changes, wire
from sandboxd.lifecycle import snapshot
from sandboxd.link import cells, link
from sandboxd.models import base
from sandboxd.network import egress, streams
from sandboxd.service import code, network, templates
from sandboxd.snapshots import intake
from sandboxd.snapshots.upgrade import merge
from tests.support.boxes import run
from tests.support.daemon import wait_for

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "min": 60}


def most(model, field):
    """The least upper bound that the schema gives for a field."""
    schema = json.dumps(model.model_json_schema()["properties"][field])
    return min(map(int, re.findall(r'"max(?:Length|Items|Properties|imum)": (\d+)', schema)))


def test_the_table_is_true():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| ([^|]+) \| ([\d,]+) ?(\w*) \|", page, re.MULTILINE)
    assert {what: int(number.replace(",", "")) * UNITS.get(unit, 1) for what, number, unit in rows} == {
        "A request's line and headers": streams.MAX_HEAD,
        "A JSON body, and so a `command` with its `stdin`": bodies.MAX_JSON,
        "Values in a JSON body": bodies.MAX_VALUES,
        "One item of `argv`, or a terminal's `command`": most(models.ExecRequest, "argv"),
        "One variable with its name": base.MAX_ARGUMENT,
        "One `env` in all": base.MAX_ENV,
        "Variables in one `env`": most(models.ExecRequest, "env"),
        "`on_create`, or a service's `command`": most(models.Settings, "on_create"),
        "A path": most(models.MkdirRequest, "path"),
        "`max_output`": most(models.ExecRequest, "max_output"),
        "Labels": most(models.Settings, "labels"),
        "Secrets": most(models.Settings, "secrets"),
        "Services": most(models.Settings, "services"),
        "Rules in `network.allow`": most(models.Network, "allow"),
        "Peers": most(models.Network, "peers"),
        "Names looked up in a session": addresses.MAX_NAMES,
        "Open calls, streams and sockets": link.MAX_STREAMS,
        "Open connections to previews, forwarded ports and from peers": link.MAX_STREAMS,
        "A preview's WebSocket message": websocket.MAX_MESSAGE,
        "Open connections out": egress.MAX_CONNECTIONS,
        "Terminals": terminals.MAX_TERMINALS,
        "Code contexts": contexts.MAX_CONTEXTS,
        "A cell of code": most(models.CodeRequest, "code"),
        "One result of a cell": cells.MAX_EVENT,
        "All results of a cell, unless streamed": code.MAX_RESULTS,
        "Watches": handlers.MAX_WATCHES,
        "Unread changes of a watch": watch.MAX_QUEUED,
        "A message in E2B's RPCs": bodies.MAX_JSON,
        "Entries in one list of E2B's SDK": files.MAX_LISTED,
        "Exposed ports": network.MAX_PORTS,
        "Webhooks, for the whole daemon": webhooks.LIMIT,
        "Events of one name": events.MAX_PER_SANDBOX,
        "Events that a sandbox holds for the daemon": wire.MAX_HELD_EVENTS,
        "A Dockerfile's context": templates.MAX_CONTEXT,
        "A package database or account file in an upgrade": merge.MAX_TEXT,
        "Time for the merge in an upgrade": merge.MAX_SECONDS,
        "Changed paths in one snapshot": intake.MAX_CHANGES,
        "Their names and attributes": intake.MAX_METADATA,
        "Their bytes, beyond `disk_mb`": snapshot.MAX_EXCESS_MB << 20,
        "Data in one file": intake.MAX_CHUNKS * changes.CHUNK >> 30 << 30,
        "Extended attributes of one file": intake.MAX_XATTRS,
        "Depth of directories": changes.MAX_DEPTH,
        "Time that a download from a snapshot goes unread": http_limits.STALL_SECONDS,
        "Output in the command journal": journal.MAX_WITH_OUTPUT,
        "The rest of the journal": journal.MAX_WITHOUT_OUTPUT,
        "A frame from a guest": wire.MAX_MESSAGE,
        "Frames from a guest in a second": round(1 / link.FRAME_SECONDS),
        "Bytes that a guest leaves unread": link.MAX_UNSENT,
        "Silence before a guest is asked for a sign of life": link.Timeouts().quiet,
        "Waiting for that, or for another short answer": link.Timeouts().answer,
        "Silence in a snapshot, a restore or a call on files": link.Timeouts().work,
    }


def send_head(daemon, line, *headers):
    """Gives the connection, with no body sent."""
    address = urlsplit(daemon.url)
    connection = socket.create_connection((address.hostname, address.port))
    head = [f"{line} HTTP/1.1", "host: localhost", f"authorization: Bearer {daemon.token}", *headers]
    connection.sendall("\r\n".join(head).encode())
    return connection


def problem_on(connection):
    with connection, HTTPResponse(connection) as reply:
        reply.begin()
        return json.load(reply)


def test_a_request_is_refused_before_all_of_it_has_come(daemon):
    length = f"content-length: {bodies.MAX_JSON + 1}\r\n\r\n"
    assert problem_on(send_head(daemon, "POST /v1/sandboxes/a/exec", length))["code"] == "body_too_large"
    endless = "x: " + "a" * (streams.MAX_HEAD - 40)
    assert problem_on(send_head(daemon, "GET /v1/sandboxes", endless))["code"] == "headers_too_large"
    assert daemon.http.get("/sandboxes", headers={"x": "a" * (streams.MAX_HEAD - 1000)}).status_code == 200


def test_bodies_and_environments(daemon, small):
    def refused(naming, status=422, call="POST /exec", **body):
        method, path = call.split(" ")
        reply = daemon.http.request(method, f"/sandboxes/{small.name}{path}", **body)
        assert reply.status_code == status and naming in reply.json()["detail"], reply.text

    refused("16 MiB", 413, content=(b" " * (1 << 20) for _ in range(17)))
    refused("nested deeper", content='{"env":' * 5000)
    for encoding in ("utf-8", "utf-16"):
        body = json.dumps({"id": '\\"\u2200', "argv": [0] * bodies.MAX_VALUES}, ensure_ascii=False)
        refused("100,000 values", 413, content=body.encode(encoding))
    assert run(small, "wc -c", stdin='\\",[{' * bodies.MAX_VALUES) == f"{5 * bodies.MAX_VALUES}\n"

    longest = "v" * (base.MAX_ARGUMENT - len("A=") - 1)
    fullest = dict.fromkeys("ABCDEFGH", longest)
    small.update(env=fullest)
    refused("A with its value", call="PATCH ", json={"env": {"A": longest[1:] + "é"}})
    refused("1 MiB in all", call="PATCH ", json={"env": fullest | {"I": "one too many"}})
    refused("10000", json={"command": "true", "env": {f"V{n}": "" for n in range(base.MAX_VARIABLES + 1)}})
    assert run(small, "echo ${#H}") == f"{len(longest)}\n"


@pytest.mark.slow
def test_a_sandbox_full_of_streams_starves_no_other(daemon, small, name):
    other = daemon.client.sandbox(f"{name}-other", image=small.info().image)
    url = f"/sandboxes/{small.name}"
    daemon.http.post(f"{url}/exec", json={"command": "sleep 600", "background": True, "id": "long"})
    with ExitStack() as held:
        for _ in range(link.MAX_STREAMS):
            follower = send_head(daemon, f"GET /v1{url}/commands/long/output?follow=true", "\r\n")
            assert held.enter_context(follower).recv(12) == b"HTTP/1.1 200"
        reply = daemon.http.post(f"{url}/exec", json={"command": "touch /ran"})
        assert (reply.status_code, reply.json()["code"]) == (429, "too_many_streams")
        assert "retry-after" in reply.headers
        assert run(other, "echo fine") == "fine\n"
        small.snapshot()
        assert daemon.http.post(f"{url}/commands/long/signal", json={"signal": "SIGCONT"}).is_success
        follower.close()
        wait_for(lambda: daemon.http.get(f"{url}/files/stat?path=/ran").status_code == 404)
