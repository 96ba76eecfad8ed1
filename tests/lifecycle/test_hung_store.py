"""While the store's folder hangs, only the work that needs the store waits."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2

from tests.support.boxes import run
from tests.support.daemon import wait_for

MORE_THAN_THE_STORES_THREADS = 20


def get(daemon, path):
    """The timeouts in this file only turn a hang into a failure."""
    return httpx2.get(f"{daemon.url}/{path}", trust_env=False, timeout=25)


def note_of(daemon, box):
    answer = daemon.http.post(f"sandboxes/{box.name}/exec", json={"command": "cat /note"}, timeout=25)
    return answer.json()["stdout"].strip()


def test_only_what_needs_the_store_waits(tampered):
    def create(name, **settings):
        box = tampered.client.sandbox(name, snapshot_interval=None, **settings)
        run(box, f"echo {name} > /note")
        return box

    over_budget, kept, running = map(create, ("over-budget", "kept", "running"))
    with ThreadPoolExecutor(MORE_THAN_THE_STORES_THREADS + 2) as pool:
        with ExitStack() as hang:
            with tampered.at("DockerRuntime.containers", "wait") as reconciliation:  # which would evict
                reconciliation.wait_until_reached()
                over_budget.stop()
                snapshot = tampered.client.snapshot(kept.stop().snapshot)
                always_on = create("always-on", idle_timeout=None)
                wait_for(lambda: not tampered.sql("SELECT 1 FROM sandboxes WHERE NOT published"))
                hang.enter_context(tampered.store_hanging())
            reads = [pool.submit(snapshot.read_file, "/note") for _ in range(MORE_THAN_THE_STORES_THREADS)]
            saving = pool.submit(running.snapshot)
            creating = pool.submit(tampered.client.sandbox, "new", wake=False)
            for _ in range(2):  # the second restart needs a second pass of reconciliation
                crashed = tampered.http.get("sandboxes/always-on", timeout=25).json()["session"]["id"]
                tampered.containers(always_on)[0].kill()
                wait_for(lambda crashed=crashed: (now := always_on.info().session) and now.id != crashed)
            assert get(tampered, "livez").status_code == 200
            for box in (running, over_budget, always_on):
                assert note_of(tampered, box) == box.name
            assert not any(call.done() for call in (*reads, saving, creating))
        assert {read.result() for read in reads} == {b"kept\n"}
        assert saving.result().id and creating.result().created


def test_a_store_that_stays_silent_counts_as_absent(tampered):
    box = tampered.client.sandbox("a", idle_timeout=None)
    with tampered.store_hanging(timeout=0.2):
        health = get(tampered, "healthz")
        assert health.status_code == 503 and "has not answered" in health.json()["detail"]
        answer = tampered.http.post("sandboxes/a/stop", timeout=25)
        assert answer.json()["code"] == "store_unavailable" and "has not answered" in box.info().save_error
        run(box, "true")
    wait_for(tampered.is_ready)
    assert box.stop().save_error is None


def test_a_daemon_starts_and_exits_while_the_store_hangs(tampered):
    tampered.stop()
    with tampered.store_hanging():
        tampered.start(ready=False)
        assert get(tampered, "livez").status_code == 200
        tampered.stop()
    tampered.start()
