"""One sandbox reaches another by a host name."""

import pytest

from sandboxd import Client, InvalidRequestError, NotFoundError, PermissionDeniedError
from tests.cli.conftest import cli  # noqa: F401
from tests.support import images
from tests.support.boxes import fails, run, wait_until_stopped
from tests.support.daemon import wait_for
from tests.support.sites import ONLY_SITES

SERVICES = {
    "echo": {"command": "exec nc -ll -p 7 -e cat"},
    "who": {"command": 'exec nc -ll -p 8 -e echo "$WHO"'},
}


@pytest.fixture
def make(daemon, name):
    def make(suffix, **settings):
        defaults = {"image": images.busybox(), "services": SERVICES, "env": {"WHO": suffix}}
        return daemon.client.sandbox(f"{name}-{suffix}", **defaults | settings)

    return make


def with_peer(box):
    return {"mode": "none", "peers": {"db": box.name}}


def test_a_connection_wakes_the_peer_and_keeps_it_awake_until_the_peer_is_removed(make):
    db = make("db", network={"mode": "none"}, wake=False)
    app = make("app", network=with_peer(db))
    assert run(app, "nc db 8") == "db\n" and db.info().state == "running"
    [entry] = app.connections()
    assert (entry.host, entry.port, entry.outcome, entry.reason) == (
        "db",
        8,
        "allowed",
        "`network.peers` has db",
    )
    assert db.exec("nc db 8").exit_code != 0  # it goes one way only

    talk = app.spawn("nc db 7", keep_stdin_open=True)
    app.write_stdin(talk.id, "one\n")
    wait_for(lambda: app.command(talk.id).stdout == "one\n")
    db.update(idle_timeout=0.1)
    wait_until_stopped(make("clock", idle_timeout=1, services={}))
    assert db.info().state == "running"
    app.update(network={"mode": "none"})
    app.wait(talk.id)
    wait_until_stopped(db)


def test_a_peer_does_not_lend_its_own_network(make):
    db = make("db", network=ONLY_SITES)
    app = make("app", network=with_peer(db))
    result = app.exec("http_proxy=http://db:7449 wget -qO- http://plain.test/echo/")
    assert result.notices == ["A connection to db:7449 was refused: that port is the peer's own way out."]
    assert result.stdout == "" and list(db.connections()) == []


@pytest.mark.slow
def test_it_follows_the_id_and_not_the_name(make, cli):  # noqa: F811
    app = make("app", network=with_peer(db := make("db", wake=False)))
    fork = app.fork(f"{app.name}-fork")
    assert run(fork, "nc db 8") == "db\n"
    db.delete()
    newcomer = make("db", env={"WHO": "newcomer"}, wake=False)
    cli("update", app.name, "--allow", "plain.test")
    assert "That sandbox was deleted" in app.exec("nc db 8").notices[0]
    assert newcomer.info().state == "stopped" and f"db={db.name}" in cli.text("show", app.name)
    cli("update", app.name, "--unset-peer", "db")
    cli("update", app.name, "--peer", f"db={db.name}")
    assert run(app, "nc db 8") == "newcomer\n" and app.info().network.allow == ["plain.test"]


def test_only_a_token_for_both_may_set_it(daemon, make, name):
    db = make("db", wake=False)
    app = make("app", network=with_peer(db), wake=False)
    limited = Client(daemon.url, daemon.client.create_token(name, sandboxes=[f"{app.name}*"]).token)
    theirs = limited.sandbox(app.name, create=False)
    for attempt in (
        lambda: limited.sandbox(f"{app.name}-new", network=with_peer(db)),
        lambda: theirs.update(network={"peers": {"other": db.name}}),
        lambda: theirs.update(network={"peers": {"other": "absent"}}),
        lambda: theirs.fork(f"{app.name}-fork"),
    ):
        with fails(PermissionDeniedError, "sandbox_not_allowed"):
            attempt()
    assert theirs.update(network=with_peer(db) | {"mode": "public"}).network.peers == {"db": db.name}
    assert theirs.fork(f"{app.name}-fork", network={}).info().network.peers == {}


def test_bad_peers(make):
    app = make("app", wake=False)
    with fails(NotFoundError, "sandbox_not_found", "absent"):
        app.update(network={"peers": {"db": "absent"}})
    for host in ("DB", "192.0.2.1", "::1", "db:5432", "", "localhost", "sandbox", "a b"):
        with fails(InvalidRequestError, "invalid_request", "host"):
            app.update(network={"peers": {host: app.name}})
    with fails(InvalidRequestError, "invalid_request", "`peers` need the proxy"):
        app.update(network={"mode": "direct", "peers": {"db": app.name}})
