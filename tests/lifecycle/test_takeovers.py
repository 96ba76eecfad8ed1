"""Races between two daemons. Each test holds one daemon at a chosen step while the other goes on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from sandboxd.db.lease import Kind
from sandboxd.snapshots.records import SandboxRecord
from tests.support import images
from tests.support.boxes import end_reasons, run, wait_until_stopped
from tests.support.daemon import wait_for
from tests.support.tampering import TamperedDaemon

LOCKS = "FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = :kind"


@pytest.fixture(scope="module")
def _pair(tmp_path_factory, postgres):
    settings = {
        "shared": True,
        "database_url": postgres.new_url(),
        "store_url": str(tmp_path_factory.mktemp("shared") / "store"),
        "token": "token" * 8,
        "secret_key": "key" * 12,
        "image": images.busybox(),
        "max_running": 1,
    }
    pair = [TamperedDaemon(tmp_path_factory.mktemp("daemon"), **settings) for _ in range(2)]
    with ExitStack() as stack:
        for daemon in pair:
            stack.callback(daemon.close)
        yield pair


@pytest.fixture
def pair(_pair):
    """A test may kill the first. Each daemon runs one sandbox at most."""
    for daemon in _pair:
        if not daemon.process or daemon.process.poll() is not None:
            daemon.start()
    yield _pair
    for daemon in _pair:
        print(daemon.log[-3000:])
    for info in list(_pair[1].client.sandboxes()):
        _pair[1].client.sandbox(info.name, create=False).delete()


def owner(daemon, name):
    [(key,)] = daemon.sql("SELECT keeper FROM sandboxes WHERE name = :name", name=name)
    return key


@contextmanager
def late_at(daemon, step, naming, path, **body):
    """The owner of sandbox `a` gets a request, and loses its lease as it reaches `step`.

    After the block it takes that step, not knowing of the loss, and answers the request. Then it is killed.
    """
    with ThreadPoolExecutor() as pool, daemon.at("SharedGcBarrier.rotate_lock", "wait") as heartbeat:
        try:
            with daemon.at(step, "wait", naming) as gate:
                request = pool.submit(daemon.http.post, f"sandboxes/a/{path}", json=body)
                gate.wait_until_reached()
                heartbeat.wait_until_reached()
                ending = f"SELECT pg_terminate_backend(pid, 60000) {LOCKS} AND objid = :key"
                assert daemon.sql(ending, kind=Kind.DAEMON.value, key=owner(daemon, "a")) == [(True,)]
                yield gate
            request.result()
        finally:
            daemon.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "naming"),
    [("Link.call", "'seal'"), ("DockerRuntime.stop", ""), ("DockerRuntime.remove", "")],
    ids=["seal", "stop", "remove"],
)
def test_a_late_stop_cannot_end_what_another_daemon_has_begun(pair, step, naming):
    run(pair[0].client.sandbox("a"), "echo old > /note")
    box = pair[1].client.sandbox("a")
    with late_at(pair[0], step, naming, "stop", evict=True):
        if naming:  # the session goes on, so wait for its new owner
            late = owner(pair[1], "a")
            wait_for(lambda: owner(pair[1], "a") != late)
            box.snapshot()  # which waits for the takeover to end
        pid = run(box, "echo new >> /note; sleep 600 & echo $!")
        session = box.info().session
    assert run(box, "pidof sleep; cat /note") == f"{pid}old\nnew\n"
    assert box.info().session == session


def test_a_seal_that_is_under_way_at_a_takeover_kills_nothing_of_the_next_session(pair):
    run(pair[0].client.sandbox("a"), "(trap 'touch /told' TERM; while :; do sleep .1; done) &")
    box = pair[1].client.sandbox("a")
    with (
        pair[1].at(
            "Sessions.with_lock", "wait", "_reconcile_one"
        ),  # the takeover must not come before the seal
        late_at(pair[0], "Link.call", "'seal'", "stop") as gate,
    ):
        gate.open()
        # Only the engine can look into a sealed sandbox.
        wait_for(lambda: pair[1].containers(box)[0].exec_run(["test", "-e", "/told"]).exit_code == 0)
        pid = run(box, "sleep 600 & echo $!")
    assert pid.strip() in run(box, "pidof sleep; true").split()
    assert end_reasons(box) == [None, "stopped"]


def test_a_record_that_is_written_late_is_written_again(pair):
    def stored_head():
        key = SandboxRecord.key(box.info().id)
        return SandboxRecord.model_validate_json(pair[1].objects.get(key)).head

    pair[0].client.sandbox("a", snapshot_interval=None)
    box = pair[1].client.sandbox("a")
    with late_at(pair[0], "Repository.save", "snapshot_labels", "snapshots"):
        head = box.snapshot().id
    wait_for(lambda: stored_head() == head)


def test_a_change_that_was_never_announced_is_found(pair):
    def visit():
        return httpx2.get(pair[1].url, headers={"host": host}, trust_env=False, timeout=60).status_code

    box = pair[0].client.sandbox("a", services={"web": {"command": "httpd -f -p 80 -h /tmp"}})
    box.write_file("/tmp/index.html", "hello")
    host = httpx2.URL(box.expose(80, public=True).url).netloc.decode()
    assert visit() == 200
    with pair[0].at("Lease.announce", "wait") as announcement, ThreadPoolExecutor() as pool:
        pool.submit(pair[0].http.delete, "sandboxes/a/ports/80")
        try:
            announcement.wait_until_reached()
            wait_for(lambda: visit() == 404, timeout=45)  # before an unused link would be dropped anyway
        finally:
            announcement.open()


def test_a_daemon_that_installs_the_guest_is_left_alone(pair):
    pair[0].stop()
    wait_for(lambda: not pair[1].containers())  # or the guest's volume would be known to be complete
    with pair[0].at("APIClient.start", "wait") as installing:
        pair[0].start(ready=False)
        installing.wait_until_reached()
        [container] = pair[1].containers()
        assert pair[1].sql(f"SELECT 1 {LOCKS}", kind=Kind.START.value), "another could install beside it"
        with pair[1].at("DockerRuntime.containers", "pass") as passes:
            wait_for(lambda: passes.count > 3)
        assert pair[1].containers() == [container]
    wait_for(pair[0].is_ready)


def test_a_resume_through_another_daemon_keeps_the_owners_cap(pair):
    first, second = pair[0].client.sandbox("first"), pair[0].client.sandbox("second")
    assert first.info().paused
    pair[1].client.sandbox("first").spawn("sleep 600")
    wait_for(lambda: second.info().paused)
    assert not first.info().paused


def test_a_takeover_at_the_cap_pauses_an_idle_sandbox_first(pair):
    pair[0].client.sandbox("a").spawn("sleep 600")
    own, orphan = pair[1].client.sandbox("own"), pair[1].client.sandbox("a")
    pair[0].kill()
    wait_for(lambda: owner(pair[1], "a") == owner(pair[1], "own"))
    assert own.info().paused and end_reasons(own) == end_reasons(orphan) == [None]


def test_a_sandbox_that_no_daemon_has_room_for_is_saved_until_one_has(pair):
    pair[0].client.sandbox("a", snapshot_interval=2)
    own, orphan = pair[1].client.sandbox("own", idle_timeout=None), pair[1].client.sandbox("a")
    gone = owner(pair[1], "a")
    pair[0].kill()
    run(orphan, "echo new > /note")
    wait_for(lambda: orphan.info().snapshot)
    assert owner(pair[1], "a") == gone
    own.stop()
    wait_for(lambda: owner(pair[1], "a") != gone)
    assert end_reasons(orphan) == [None]
    orphan.update(idle_timeout=0.5)
    wait_until_stopped(orphan)
