"""A stop that cannot save kills nothing. If it has killed already, the sandbox goes on in a new session."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import UnavailableError
from tests.support.boxes import cycle, end_reasons, fails, refusing_writes, run, wait_until_stopped
from tests.support.daemon import wait_for

SERVICE = {"ticker": {"command": "echo started; exec tail -f /dev/null"}}


def service_pid(box):
    return wait_for(lambda: box.exec("pidof tail").stdout)


@pytest.mark.parametrize("saved", [False, True], ids=["with changes", "without changes"])
def test_an_idle_stop_that_cannot_save_kills_nothing(tampered, saved):
    box = tampered.client.sandbox("a", services=SERVICE, snapshot_interval=None)
    run(box, "echo kept > file; sleep 600 &")
    service_pid(box)
    processes = run(box, "pidof sleep tail")
    if saved:  # the stop still has the service's log to write
        box.snapshot()
    seen = len(tampered.log)
    with refusing_writes(tampered.store):
        tampered.http.patch("sandboxes/a", json={"idle_timeout": 1})  # applied, though not yet in the store
        wait_for(lambda: "Could not stop the idle sandbox" in tampered.log[seen:])
        assert box.info().save_error
        assert run(box, "pidof sleep tail") == processes and end_reasons(box) == [None]
    wait_until_stopped(box)
    cycle(box)
    assert end_reasons(box) == ["idle"] and box.read_file("file") == b"kept\n"


def test_a_busy_sandbox_is_not_saved_for_an_idle_stop(tampered):
    box = tampered.client.sandbox("a", snapshot_interval=None)
    box.spawn("sleep 600")
    box.update(idle_timeout=0.5)
    for _ in range(2):
        with tampered.at("Link.call", "pass", "idle") as question:
            question.wait_until_done()
    assert box.info().snapshot is None


def test_a_stop_that_fails_after_killing_begins_a_new_session(tampered):
    box = tampered.client.sandbox("a", services=SERVICE)
    run(box, "echo kept > file; sleep 600 &")
    before = box.info().session.id
    with refusing_writes(tampered.store), fails(UnavailableError, "store_unavailable"):
        box.stop()
    info = box.info()
    assert info.state == "running" and info.save_error and end_reasons(box) == [None, "stopped"]
    assert box.exec("true").session == info.session.id != before and info.session.origin == "restarted"
    assert service_pid(box)
    cycle(box)
    assert box.read_file("file") == b"kept\n"


def test_a_guest_that_missed_its_new_session_is_adopted(tampered):
    """To take it for a restarted guest would, on Kubernetes, remove its pod with the unsaved files."""
    box = tampered.client.sandbox("a")
    run(box, "echo kept > file")
    with refusing_writes(tampered.store), tampered.at("Link.call", "fail", "configure"):
        assert tampered.http.post("sandboxes/a/stop").status_code == 503
    assert box.read_file("file") == b"kept\n" and "crashed" not in end_reasons(box)


def test_an_idle_stop_whose_last_save_fails_begins_a_new_session(tampered):
    box = tampered.client.sandbox("a", services=SERVICE, snapshot_interval=None)
    service_pid(box)
    with tampered.at("Database.__call__", "fail", "begin_stop"):
        box.update(idle_timeout=1)
        wait_for(lambda: end_reasons(box)[1:2] == ["idle"])
    wait_until_stopped(box)
    assert set(end_reasons(box)) == {"idle"}


def test_a_stop_that_the_daemon_did_not_survive_is_finished(tampered):
    box = tampered.client.sandbox("a", idle_timeout=None)
    run(box, "echo kept > file")
    with ThreadPoolExecutor() as pool, tampered.at("Repository.save", "wait", "reason='stopped'") as saving:
        pool.submit(tampered.http.post, "sandboxes/a/stop")
        saving.wait_until_reached()
        tampered.kill()
    tampered.start()
    wait_until_stopped(box)
    assert end_reasons(box) == ["recovered"] and box.read_file("file") == b"kept\n"


def test_at_the_cap_a_sandbox_that_cannot_be_saved_is_passed_over(tampered):
    stuck = tampered.client.sandbox("stuck", services=SERVICE, snapshot_interval=None, pause_for=0)
    pid = service_pid(stuck)
    others = [tampered.client.sandbox(name, pause_for=0) for name in "ab"]
    with tampered.at("Repository.save", "fail", "'stuck'") as saves:
        for name in "cd":
            tampered.client.sandbox(name)
        assert saves.count == 1
    assert [end_reasons(box) for box in (stuck, *others)] == [[None], ["capacity"], ["capacity"]]
    assert stuck.info().save_error and service_pid(stuck) == pid


@pytest.mark.parametrize("crash", ["container", "daemon during a stop"])
def test_a_command_that_arrives_during_recovery_waits_and_runs(tampered, crash):
    box = tampered.client.sandbox("a")
    run(box, "echo kept > file")
    with ThreadPoolExecutor() as pool:
        if crash != "container":
            with tampered.at("Repository.save", "wait", "reason='stopped'") as saving:
                pool.submit(tampered.http.post, "sandboxes/a/stop")
                saving.wait_until_reached()
                tampered.kill()
        with tampered.at("Link.call", "wait", "'seal'") as sealing:
            tampered.containers(box)[0].kill() if crash == "container" else tampered.start()
            sealing.wait_until_reached()
            with tampered.at("Sessions.with_lock", "pass", "ensure_running") as waiting:
                call = pool.submit(run, box, "touch began; until [ -e go ]; do sleep .1; done; cat file")
                wait_for(lambda: waiting.count or box.stats().processes)
        wait_for(lambda: call.done() or box.exec("test -e began && touch go").exit_code == 0)
        assert call.result() == "kept\n"
    assert end_reasons(box)[:2] == [None, "recovered"]


def test_no_command_runs_in_a_session_whose_end_may_have_been_recorded(tampered):
    box = tampered.client.sandbox("a")
    with tampered.at("DockerRuntime.containers", "wait") as reconciliation:
        reconciliation.wait_until_reached()
        with tampered.at("Database.__call__", "fail afterwards", "end_session"):
            assert tampered.http.post("sandboxes/a/stop").status_code == 503
        run(box, "echo kept > file")
    cycle(box)
    assert box.read_file("file") == b"kept\n"


def test_a_name_is_free_after_a_deletion_that_was_committed_but_reported_an_error(tampered):
    run(old := tampered.client.sandbox("a"), "touch /old")
    with tampered.at("DockerRuntime.containers", "wait") as reconciliation:
        reconciliation.wait_until_reached()
        with tampered.at("Database.__call__", "fail afterwards", "begin_deletion"):
            assert tampered.http.delete(f"/sandboxes/{old.name}").status_code == 503
        assert tampered.http.put("/sandboxes/a").status_code == 201
    assert old.exec("test -e /old").exit_code == 1
