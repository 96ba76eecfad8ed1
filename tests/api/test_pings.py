"""A silent NDJSON stream gets `ping` lines, so that clients and proxies do not give up on it."""

import asyncio
import json
from contextlib import ExitStack

from sandboxd import UnavailableError
from sandboxd.api import streaming


def test_every_silent_stream_is_pinged(daemon, small):
    small.update(services={"quiet": {"command": "sleep 600"}})
    path, accept = f"/sandboxes/{small.name}", {"accept": "application/x-ndjson"}
    with ExitStack() as stack:

        def events(method, route, **options):
            reply = stack.enter_context(daemon.http.stream(method, path + route, timeout=60, **options))
            return map(json.loads, reply.iter_lines())

        body = {"command": "cat", "id": "c", "keep_stdin_open": True}
        command = events("POST", "/exec", json=body, headers=accept)
        output = events("GET", "/commands/c/output?follow=true")
        log = events("GET", "/services/quiet/logs?follow=true")
        assert next(command)["type"] == next(output)["type"] == "start"
        assert next(command) == next(output) == next(log) == {"type": "ping"}
        small.write_stdin("c", "end", close=True)
        assert [event["type"] for event in command if event["type"] != "ping"] == ["stdout", "exit"]


def test_a_failure_after_a_very_slow_start_is_the_last_line(monkeypatch):
    monkeypatch.setattr(streaming, "FIRST_PING_SECONDS", 0.01)
    sent, pinged = [], asyncio.Event()

    async def events():
        await pinged.wait()
        raise UnavailableError("image_unavailable", "The pull failed.")
        yield

    async def send(message):
        sent.append(message)
        if message.get("body"):
            pinged.set()

    asyncio.run(streaming.ndjson(events())({}, asyncio.Event().wait, send))
    head, *lines, end = sent
    assert head["status"] == 200 and not end.get("more_body")
    assert [json.loads(line["body"])["type"] for line in lines] == ["ping", "error"]
