"""Events, and their delivery to webhooks."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
from standardwebhooks import Webhook

from sandboxd import InvalidRequestError, PermissionDeniedError, UnavailableError
from sandboxd.db import Database, events
from sandboxd.db.tables import SandboxRow, now
from tests.support.boxes import fails, refusing_writes, run
from tests.support.daemon import wait_for


class Receiver(ThreadingHTTPServer):
    """Answers with `status`, or with None, not before `released`. `taken` has what it answered with 200."""

    def __init__(self, status=200):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?x=1"
        self.status, self.seen, self.taken, self.released = status, [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def verified(self, secret):
        return [Webhook(secret).verify(body, headers) for body, headers in list(self.taken)]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            server, status = self.server, self.server.status
            message = self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
            server.seen.append(self.path)
            if status is None:
                self.close_connection = server.released.wait()
                return
            server.taken += [message] * (status == 200)
            self.send_response(status)
            self.send_header("content-length", "0")
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass


def types_of(client, name, **filters):
    return [event.type for event in client.events(sandbox=name, **filters)]


def test_the_life_of_a_sandbox(fleet, client):
    box = client.sandbox("life", snapshot_interval=None)
    following = client.follow_events(sandbox="life")
    assert next(following).data == {"image": box.info().image, "template": None}
    run(box, "touch /changed")
    box.spawn("echo a secret; exit 3", id="job")
    wait_for(lambda: "command.finished" in types_of(client, "life"))
    box.pause()
    box.spawn("sleep 600", id="cut")
    box.stop()
    run(box, "true")
    fleet.containers(box)[0].remove(force=True)
    wait_for(lambda: box.info().state == "stopped")
    box.delete()
    found = list(client.events(sandbox="life"))
    assert [event.type.removeprefix("sandbox.") for event in found] == [
        *("created", "started", "command.finished", "snapshot.created", "paused", "resumed"),
        *("command.finished", "snapshot.created", "stopped", "started", "lost", "stopped", "deleted"),
    ]
    outcomes = [(e.data["id"], e.data["state"]) for e in found if e.type == "command.finished"]
    assert outcomes == [("job", "finished"), ("cut", "interrupted")] and found[2].data["exit_code"] == 3
    assert list(islice(following, len(found) - 1)) == found[1:] and "secret" not in str(found)
    assert types_of(client, "life", types=["sandbox.started"], after=found[1].id) == ["sandbox.started"]
    assert list(client.events(sandbox="life", newest_first=True)) == found[::-1]
    page = fleet.http.get("/events", params={"sandbox": "life", "limit": 2, "cursor": found[1].id}).json()
    assert [item["id"] for item in page["items"]] == [found[2].id, page["next_cursor"]]
    with fails(InvalidRequestError, "invalid_request", "sandbox.created"):
        types_of(client, "life", types=["created"])


def test_a_token_sees_only_its_own_sandboxes(client, limited):
    client.sandbox("team-earlier", wake=False).delete()
    client.sandbox("team-old", wake=False)
    user = limited("user", sandboxes=["team-*"], read_only=True)
    client.sandbox("other", wake=False)
    client.sandbox("team-new", wake=False).delete()
    expected = [
        ("team-old", "sandbox.created"),
        ("team-new", "sandbox.created"),
        ("team-new", "sandbox.deleted"),
    ]
    for found in (user.events(), islice(user.follow_events(), 3)):
        assert [(event.sandbox, event.type) for event in found] == expected


def test_failures_show_in_events_lists_and_metrics(tampered):
    client = tampered.client
    box = client.sandbox("failing", services={"web": {"command": "exit 7"}}, snapshot_interval=None)
    wait_for(lambda: box.info().failing_services == ["web"])
    with refusing_writes(tampered.store):
        for _ in range(2):
            with fails(UnavailableError, "store_unavailable"):
                box.snapshot()
    found = client.events(sandbox="failing", types=["service.failing", "snapshot.failed"])
    assert [event.data for event in found] == [
        {"service": "web", "exit_code": 7},
        {"error": box.info().save_error},
    ]
    metrics = tampered.http.get(f"{tampered.url}/metrics").text
    assert "sandboxd_failing_services 1" in metrics and "sandboxd_unsaved_sandboxes 1" in metrics
    box.update(services={"web": {"command": "sleep 600"}})
    wait_for(lambda: box.info().failing_services == [])


def test_a_dead_receiver_delays_no_other_and_catches_up(fleet, client):
    with Receiver() as good, Receiver(None) as silent, Receiver(307) as failing:
        client.put_webhook("silent", silent.url)
        late = client.put_webhook("failing", failing.url)
        secret = client.put_webhook("good", good.url, types=["sandbox.deleted"]).secret
        for name in "abc":
            client.sandbox(name, wake=False).delete()
        wait_for(lambda: len(good.taken) == 3 and client.webhook("failing").last_error)
        assert [event["sandbox"] for event in good.verified(secret)] == ["a", "b", "c"]
        assert (client.webhook("failing").pending, len(silent.seen)) == (6, 1)
        assert "sandboxd_failing_webhooks 1" in fleet.http.get(f"{fleet.url}/metrics").text

        assert client.put_webhook("failing", good.url, types=["sandbox.created"]).secret is None
        wait_for(lambda: client.webhook("failing").pending == 0)
        del good.taken[:3]
        assert [event["sandbox"] for event in good.verified(late.secret)] == ["a", "b", "c"]
        assert set(failing.seen) == {"/hook?x=1"} and not client.webhook("failing").last_error
        assert "whsec" not in fleet.http.get("/webhooks").text


def test_addresses_pass_the_guard_of_egress(daemon, sites, name):
    client = daemon.client
    for url in (f"http://127.0.0.1:{sites.unlisted.server_port}", "http://unlisted.test"):
        with fails(PermissionDeniedError, "address_not_allowed", "loopback"):
            client.put_webhook(name, url)
    for url in (
        "ftp://site.test",
        "https://me:secret@site.test",
        "https://site.test:x",
        "https://site.test/a b",
    ):
        with fails(InvalidRequestError, "invalid_request", "`url`"):
            client.put_webhook(name, url)
    client.put_webhook(name, "https://stranger.test")
    try:
        client.sandbox(name, wake=False)
        assert "certificate is not trusted" in wait_for(lambda: client.webhook(name).last_error)
        before = sites.unlisted.connections  # as if the name had been pointed elsewhere since it was checked
        daemon.sql("UPDATE webhooks SET url = 'http://unlisted.test'")
        client.put_webhook(f"{name}-other", "https://site.test/echo")
        wait_for(lambda: "loopback" in client.webhook(name).last_error)
        client.sandbox(name, create=False).delete()
        wait_for(lambda: client.webhook(f"{name}-other").pending == 0)
        assert sites.unlisted.connections == before
    finally:
        for webhook in client.webhooks():
            client.delete_webhook(webhook.name)


@pytest.mark.invariant
def test_nothing_is_lost_when_the_daemon_is_killed(new_daemon):
    daemon = new_daemon(egress_allow_private="127.0.0.1").start()
    with Receiver(None) as receiver, ThreadPoolExecutor() as pool:
        secret = daemon.client.put_webhook("hook", receiver.url).secret
        following = daemon.client.follow_events()
        box = daemon.client.sandbox("a", snapshot_interval=None)
        box.spawn("true", id="before")
        followed = list(islice(following, 3))
        rest = pool.submit(lambda: list(islice(following, 2)))
        box.spawn("until [ -e /go ]; do sleep 0.1; done", id="during")
        [container] = daemon.containers(box)
        wait_for(lambda: receiver.seen)
        daemon.kill()
        container.exec_run(["touch", "/go"])
        receiver.status = 500
        daemon.start()
        wait_for(lambda: len(receiver.seen) > 1 and len(list(daemon.client.events())) == 4)
        receiver.status = 200
        daemon.client.sandbox("a").delete()
        wait_for(lambda: len(receiver.taken) == 5)
        stored = list(daemon.client.events())
        assert receiver.verified(secret) == [json.loads(event.model_dump_json()) for event in stored]
        assert followed + rest.result(60) == stored
        assert [event.data.get("id") for event in stored] == [None, None, "before", "during", None]


@pytest.mark.invariant
def test_another_daemon_takes_over_deliveries(new_daemon, postgres, tmp_path):
    shared = {
        "database_url": postgres.new_url(),
        "store_url": tmp_path / "store",
        "shared": True,
        "lease": 10,
    }
    shared |= {"token": "shared", "secret_key": "k" * 32, "egress_allow_private": "127.0.0.1"}
    daemons = [new_daemon(**shared).start() for _ in range(2)]
    with Receiver() as receiver, ThreadPoolExecutor(8) as pool:
        secret = daemons[0].client.put_webhook("hook", receiver.url, types=["sandbox.created"]).secret
        list(pool.map(lambda n: daemons[n % 2].client.sandbox(f"box-{n}", wake=False), range(40)))
        for count, (victim, survivor) in enumerate(
            (daemons, daemons[::-1]), 41
        ):  # one of them was the leader
            victim.kill()
            survivor.client.sandbox(f"box-{count}", wake=False)
            wait_for(lambda n=count: len({event["sandbox"] for event in receiver.verified(secret)}) == n)
            victim.start()


def test_events_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_PER_SANDBOX", 3)
    db = Database(f"sqlite:///{tmp_path}/db")
    db.migrate()

    def names():
        return "".join(row.sandbox for row in db.run(events.after, events.Filter(), 0, 100)[0])

    for name in "abbbbbc":
        db.run(events.add, SandboxRow(id=name, name=name), "sandbox.paused")
    long_ago = now() - timedelta(days=1)
    db.run(events.prune, 0, 100, long_ago)
    assert names() == "abbbc"
    db.run(events.prune, 0, 2, long_ago)
    assert names() == "bc"
    db.run(events.prune, 0, 2, now())
    assert names() == ""
