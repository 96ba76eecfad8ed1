import json
import re
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets import InvalidStatus
from websockets.sync.client import connect

from sandboxd import UnavailableError
from tests.support.boxes import cycle, fails, moved_away, run
from tests.support.browsing import visitor
from tests.support.daemon import wait_for

EXEC = "/v1/sandboxes/{name}/exec"


def scrape(daemon):
    """By name, followed by the labels' values in the order of their keys."""
    families = text_string_to_metric_families(
        daemon.http.get(f"{daemon.url}/metrics").raise_for_status().text
    )
    return Counter(
        {
            " ".join([name.removeprefix("sandboxd_"), *(labels[key] for key in sorted(labels))]): value
            for family in families
            for name, labels, value, *_ in family.samples
        }
    )


def records(daemon):
    return [json.loads(line) for line in daemon.log.splitlines()]


def test_metrics_need_the_daemons_token(daemon):
    for header in (b"", b"Bearer wrong", b"Bearer \xff", b"Basic " + daemon.token.encode()):
        answer = daemon.http.get(f"{daemon.url}/metrics", headers={"authorization": header})
        assert (answer.status_code, answer.json()["code"]) == (401, "unauthorized")


def test_every_answer_has_an_id_and_a_sane_one_is_kept(daemon):
    def id_of(path, **headers):
        return daemon.http.get(daemon.url + path, headers=headers).headers["x-request-id"]

    made = [id_of(path) for path in ("/livez", "/v1/sandboxes", "/v1/sandboxes/-", "/nothing")]
    made += [id_of("/v1/sandboxes", authorization="")]
    made += [id_of("/livez", **{"x-request-id": bad}) for bad in (b"", b"a b", b"a]", b"\xff", b"a" * 129)]
    with pytest.raises(InvalidStatus) as refused:
        connect(f"ws{daemon.url[4:]}/v1/sandboxes/a/terminals/b/attach", proxy=None)
    made += [refused.value.response.headers["x-request-id"]]
    assert len(set(made)) == len(made) and all(re.fullmatch("[0-9a-f]{16}", each) for each in made)
    assert id_of("/livez", **{"x-request-id": "Root=1-5759e988"}) == "Root=1-5759e988"


def test_metrics_and_the_log_follow_a_sandboxs_life(new_daemon):
    daemon = new_daemon(log_format="json", log_level="DEBUG", pool_size=1).start()
    http, private = daemon.http, "private-words"
    wait_for(lambda: scrape(daemon)["pool_containers"] == 1)
    http.put("/sandboxes/nico", json={"env": {"KEY": private}}, headers={"x-request-id": "making"})
    box = daemon.client.sandbox("nico", create=False)
    run(box, f"echo {private} > /note")
    assert http.get("/sandboxes/nico/files", params={"path": private}).status_code == 404
    assert http.get(f"/{private}").status_code == http.request("PURGE", f"/{private}").status_code == 404
    http.get("/sandboxes/a%0A%7B%22level%22:%22forged%22%7D")
    with box.attach(box.open_terminal("main").id), visitor() as browser:
        assert "x-request-id" not in browser.get(box.expose(80).url).headers
    box.close_terminal("main")
    box.stop()
    assert scrape(daemon)["kept_containers"] == 1
    run(box, "true")
    cycle(box)
    run(box, "touch /new")

    with moved_away(daemon.store):
        run(box, "touch /unsaved")
        with fails(UnavailableError, "store_unavailable"):
            box.stop()
        failing = scrape(daemon)
    assert failing["unsaved_sandboxes"] == failing["sandboxes running"] == 1
    assert failing["snapshot_failures_total"] == 1 and failing["unsaved_seconds"] > 0
    box.snapshot()
    assert scrape(daemon)["unsaved_sandboxes"] == 0
    daemon.containers(box)[0].remove(force=True)
    # Docker kills the container before removing it, so the sandbox can be stopped before the loss is known.
    wait_for(lambda: scrape(daemon)["sessions_lost_total"])

    daemon.sql("UPDATE sandboxes SET settings = :broken", broken=json.dumps({"cpus": private}))
    headers = {"x-request-id": "broken", "connection": "close"}  # as the server does after a crash
    assert http.get("/sandboxes/nico", headers=headers).headers["x-request-id"] == "broken"
    daemon.sql("ALTER TABLE packs RENAME TO away")
    without = scrape(daemon)
    assert (without["database_up"], without["ready"]) == (0, 1) and "sandboxes running" not in without
    daemon.sql("ALTER TABLE away RENAME TO packs")

    found = scrape(daemon)
    assert [found[f"wakes_total {origin}"] for origin in ("created", "restarted", "restored")] == [1, 1, 1]
    assert found["snapshots_total stopped"] == 2 and found["snapshots_total manual"] == 1
    assert found["sessions_lost_total"] == found["sandboxes stopped"] == 1
    assert (
        found[f"requests_total POST {EXEC} 200"] == found[f"request_duration_seconds_count POST {EXEC}"] == 4
    )
    assert found["requests_total GET /v1/sandboxes/{name} 500"] == found["requests_total other none 404"] == 1
    assert any(key.startswith("requests_total GET preview") for key in found)
    assert any(key.endswith("/attach 101") for key in found)
    assert found["store_bytes"] == sum(size for _, size in daemon.objects.list("packs"))
    assert found["process_resident_memory_bytes"] and found["process_open_fds"]
    assert not [key for key in found if "nico" in key or private in key]
    wait_for(lambda: scrape(daemon)["requests_in_flight"] == 1)

    lines = records(daemon)
    made = [line for line in lines if line.get("request_id") == "making"]
    assert [line["message"].partition(" in ")[0] for line in made] == [
        "nico: created",
        "nico: PUT /v1/sandboxes/{name} answered 201",
    ]
    assert (made[1]["sandbox"], made[1]["status"], made[1]["level"]) == ("nico", 201, "debug")
    [crash] = [line for line in lines if "traceback" in line and line.get("request_id") == "broken"]
    assert crash["traceback"].endswith("ValidationError")
    assert "request_id" not in next(line for line in lines if "its container is gone" in line["message"])
    assert "forged" not in {line["level"] for line in lines}
    assert private not in daemon.log and daemon.token not in daemon.log
