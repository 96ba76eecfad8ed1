"""Expiry, acting on many sandboxes, the caps of tokens, and default settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import AtCapacityError, Client, InvalidRequestError, PermissionDeniedError
from tests.support.boxes import fails, run
from tests.support.daemon import wait_for


def names(items):
    return [item.name for item in items]


def age(daemon, name, *columns):
    changes = ", ".join(f"{column} = '2001-01-01 00:00:00.000000'" for column in columns)
    daemon.sql(f"UPDATE sandboxes SET {changes} WHERE name = :name", name=name)


@pytest.mark.invariant
def test_unused_sandboxes_are_deleted_in_any_state_but_used_ones_are_not(fleet, client):
    busy, working = client.sandbox("busy"), client.sandbox("working")
    working.spawn("until [ -e /done ]; do sleep 0.2; done")
    client.sandbox("long-unused", wake=False)
    age(fleet, "long-unused", "created_at", "expiry_from")
    client.sandbox("long-unused", create=False).update(delete_after=3600)  # which counts from now
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, busy, "until [ -e /done ]; do sleep 0.2; done", timeout=100)
        wait_for(lambda: list(busy.commands(state="running")))
        stopped, paused, running = map(client.sandbox, ("stopped", "paused", "running"))
        kept = stopped.snapshot("keep")
        stopped.stop()
        paused.pause()
        for box in (busy, working, stopped, paused, running):
            box.update(delete_after=1)
        client.sandbox("never-ran", wake=False, delete_after=2)
        wait_for(lambda: names(client.sandboxes()) == ["working", "busy", "long-unused"])
        fleet.containers(busy)[0].exec_run(["touch", "/done"])
        call.result()
    working.write_file("/done", "")
    wait_for(lambda: names(client.sandboxes()) == ["long-unused"])
    assert client.find_snapshot("stopped:keep").id == kept.id
    assert next(client.events(sandbox="paused", newest_first=True)).data == {"reason": "expired"}


def test_listing_by_last_use(fleet, client):
    first, second = client.sandbox("first"), client.sandbox("second")
    client.sandbox("old", wake=False)
    age(fleet, "old", "created_at")
    age(fleet, "first", "created_at", "last_used_at")  # a session knows better than its row
    second.stop()
    run(first, "true")
    assert names(client.sandboxes(sort="last_used")) == ["first", "second", "old"]
    page = fleet.http.get("/sandboxes?sort=last_used&limit=1").json()
    rest = fleet.http.get("/sandboxes", params={"sort": "last_used", "cursor": page["next_cursor"]}).json()
    assert [item["name"] for item in rest["items"]] == ["second", "old"]
    assert len(list(client.sandboxes(image=first.info().image_id[7:19]))) == 3
    assert names(client.sandboxes(unused_for=3600)) == ["old"]
    assert sorted(names(client.sandboxes(older_than=3600))) == ["first", "old"]


def test_stopping_and_deleting_by_label_or_age(fleet, client, limited):
    boxes = {name: client.sandbox(name, labels={"team": name[0]}) for name in ("a1", "a2", "b1")}
    boxes["a2"].snapshot("keep")
    assert names(client.stop_sandboxes(labels={"team": "a"}, dry_run=True)) == ["a1", "a2"]
    assert names(client.delete_sandboxes(labels={"team": None}, dry_run=True)) == ["a1", "a2", "b1"]
    assert len(list(client.sandboxes(state="running"))) == 3
    assert names(limited("a1", sandboxes=["a1"]).stop_sandboxes(labels={"team": "a"})) == ["a1"]
    assert names(client.stop_sandboxes(prefix="a")) == ["a2"]
    with fails(PermissionDeniedError, "read_only_token"):
        limited("reader", read_only=True).delete_sandboxes(prefix="a")
    for nothing in ({}, {"labels": {}}, {"prefix": "", "older_than": 0}, {"older_than": False}):
        with fails(InvalidRequestError, "invalid_request"):
            client.delete_sandboxes(**nothing)

    age(fleet, "a2", "last_used_at")
    reply = fleet.http.post("/fleet/delete", json={"select": {"unused_for": 3600}}).json()
    assert [(item["name"], item["error"]) for item in reply["items"]] == [("a2", None)]
    assert names(client.sandboxes()) == ["b1", "a1"] and client.find_snapshot("a2:keep")

    boxes["b1"].spawn("sleep 600")
    for act in (client.stop_sandboxes, client.delete_sandboxes):
        [outcome] = wait_for(lambda act=act: act(prefix="b", unused_for=0.01))
        assert outcome.error.code == "no_longer_selected" and boxes["b1"].info().state == "running"


def test_caps_of_a_token(client, limited):
    client.sandbox("not-theirs")
    user = limited("user", max_sandboxes=3, max_running=1)

    def create(name):
        try:
            return user.sandbox(name, wake=False)
        except AtCapacityError as error:
            assert "`max_sandboxes` of 3" in error.detail

    with ThreadPoolExecutor(8) as pool:
        first, second, third = filter(None, pool.map(create, "abcdefgh"))
    with fails(AtCapacityError, "token_at_capacity"):
        first.fork("fork")
    third.delete()

    run(first, "true")
    for wake in (
        lambda: user.sandbox("new"),
        lambda: run(second, "true"),
        lambda: client.sandbox(second.name),
    ):
        with fails(AtCapacityError, "token_at_capacity", "`max_running` of 1"):
            wake()
    first.pause()
    run(second, "true")
    with fails(AtCapacityError, "token_at_capacity"):
        run(first, "true")
    assert first.info().paused and first.stop().state == "stopped"
    assert client.update_token("user", max_running=None).max_sandboxes == 3
    run(first, "true")

    client.sandbox("team-1", wake=False)
    with fails(AtCapacityError, "token_at_capacity"):
        limited("team", sandboxes=["team-*"], max_sandboxes=1).sandbox("team-2", wake=False)


def test_defaults_apply_only_to_new_sandboxes(client, limited):
    before = client.sandbox("before", wake=False)
    client.set_defaults(network={"mode": "none"}, delete_after=3600, env={"A": "1"})
    user = limited("user")
    info = user.sandbox("after", wake=False, env={"B": "2"}, delete_after=None).info()
    assert (info.network.mode, info.delete_after, info.env) == ("none", None, {"A": "1", "B": "2"})
    assert before.info().network.mode == "public" and user.defaults().keys() == {
        "network",
        "delete_after",
        "env",
    }
    with fails(PermissionDeniedError, "operator_only"):
        user.set_defaults()
    with fails(InvalidRequestError, "invalid_request", "cannot have defaults"):
        client.set_defaults(network={"peers": {"db": "before"}})


def test_nobody_makes_room_for_a_token_at_its_cap(tampered):
    others = [tampered.client.sandbox(name) for name in "abc"]
    user = Client(tampered.url, tampered.client.create_token("none-running", max_running=0).token)
    with fails(AtCapacityError, "token_at_capacity"):
        user.sandbox("refused")
    assert not any(box.info().paused for box in others)
