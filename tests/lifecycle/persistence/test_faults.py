"""Whatever fails, nothing is lost, and nothing is lost silently."""

import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import (
    Client,
    ConflictError,
    ConnectionFailedError,
    InvalidRequestError,
    ServerError,
    UnavailableError,
)
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, moved_away, run, wait_until_stopped
from tests.support.daemon import wait_for
from tests.support.engines import CURRENT

FILL = "for n in 1 2 3; do head -c 10000000 /dev/urandom > big$n; done; md5sum big*"


def after(size, act):
    """For Proxy.inspect: act once, when that many bytes have gone by."""
    seen = 0

    def inspect(data):
        nonlocal seen
        before, seen = seen, seen + len(data)
        return before < size <= seen and (act() or True)

    return inspect


@pytest.mark.slow
def test_the_store_fails_during_a_restore(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    sums = run(box, FILL)
    cycle(box)
    with moved_away(daemon.store), fails(UnavailableError, "store_unavailable", str(daemon.store)):
        box.exec("true")
    pack = max((daemon.store / "packs").glob("*/*"), key=lambda path: path.stat().st_size)
    with moved_away(pack), fails(ServerError, "snapshot_damaged", pack.name):
        box.exec("true")
    assert box.info().state == "stopped" and not daemon.containers(box)
    assert run(box, "md5sum big*") == sums


@pytest.mark.slow
def test_the_engine_fails_during_a_restore(new_daemon, engine):
    daemon = new_daemon().start(env=engine.env)
    box = Client(daemon.url, daemon.token, retries=0).sandbox("a")
    sums = run(box, FILL)
    cycle(box)
    engine.inspect = after(15_000_000, engine.down)
    with pytest.raises(UnavailableError):
        box.exec("true")
    engine.up()
    assert run(box, "md5sum big*") == sums
    assert len(daemon.containers(box)) == 1


@pytest.mark.slow
def test_the_daemon_is_killed_during_a_restore(new_daemon, engine):
    daemon = new_daemon().start(env=engine.env)
    box = Client(daemon.url, daemon.token, retries=0).sandbox("a")
    sums = run(box, FILL)
    cycle(box)
    engine.inspect = after(15_000_000, daemon.kill)
    with pytest.raises(ConnectionFailedError):
        box.exec("true")
    assert daemon.sql("SELECT holds FROM sandboxes") == [("restoring",)]
    daemon.start()
    assert run(box, "md5sum big*") == sums
    assert len(daemon.containers(box)) == 1


@pytest.mark.slow
def test_an_absent_engine_is_not_an_empty_one(new_daemon, engine):
    daemon = new_daemon().start(env=engine.env)
    box = daemon.client.sandbox("a")
    run(box, "echo unsaved > file")
    session = box.info().session
    engine.down()
    for call in (lambda: box.exec("true"), box.stop, box.delete, lambda: daemon.client.sandbox("b")):
        with fails(UnavailableError, "engine_unavailable", "Docker engine"):
            call()
    daemon.stop()
    daemon.start(env=engine.env, ready=False)
    wait_for(lambda: daemon.http.get(f"{daemon.url}/healthz").json()["code"] == "engine_unavailable")
    engine.up()
    wait_for(lambda: daemon.http.get(f"{daemon.url}/healthz").status_code == 200)
    assert run(box, "cat file") == "unsaved\n"
    assert box.info().session == session and [info.name for info in daemon.client.sandboxes()] == ["a"]


def test_a_failed_upload_hides_no_change(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    run(box, "echo zero > doomed")
    box.stop()
    run(box, "echo one > first; rm doomed")
    for folder in ("drafts", "snapshots"):  # fails the packs; then only the manifest
        with moved_away(daemon.store / folder):
            (daemon.store / folder).touch()
            with fails(UnavailableError, "store_unavailable"):
                box.stop(evict=True)
            (daemon.store / folder).unlink()
        assert box.info().state == "running" and "store" in box.info().save_error
    run(box, "echo two > second")
    cycle(box)
    assert run(box, "cat first second; ls doomed 2>/dev/null; true") == "one\ntwo\n"
    assert box.info().save_error is None


@pytest.mark.slow
def test_an_idle_stop_waits_for_the_store(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", idle_timeout=3)
    with moved_away(daemon.store):
        run(box, "echo kept > file; sleep 600 &")
        wait_for(lambda: box.info().save_error)
        assert run(box, "pidof sleep")
        for call in (box.delete, lambda: daemon.client.sandbox("b")):
            with fails(UnavailableError, "store_unavailable"):
                call()
    wait_until_stopped(box)
    cycle(box)
    assert run(box, "cat file") == "kept\n"


def test_a_restart_adopts_what_runs(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    pid, session = run(box, "sleep 600 & echo $!"), box.info().session
    for end in (daemon.stop, daemon.kill):
        end()
        daemon.start()
        assert run(box, "pidof sleep") == pid and box.info().session == session
    box.update(idle_timeout=4)
    run(box, "true")
    daemon.restart()
    wait_until_stopped(box)


@pytest.mark.slow
def test_a_call_rides_out_a_restart(new_daemon):
    daemon = new_daemon().start()
    box = Client(daemon.url, daemon.token, retries=10).sandbox("a")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(run, box, "echo x >> runs; until [ -e go ]; do sleep .1; done; cat runs")
        wait_for(lambda: box.exec("test -e runs").exit_code == 0)
        daemon.kill()
        daemon.start()
        run(box, "touch go")
        assert call.result() == "x\n"


@pytest.mark.slow
def test_a_shutdown_tells_a_stream_how_to_go_on(new_daemon, monkeypatch):
    monkeypatch.setattr("sandboxd.client.transport.RESTART_RETRIES", 1)  # the daemon does not come back
    daemon = new_daemon().start()
    events = daemon.client.sandbox("a").stream("sleep 100", id="long")
    next(events)
    daemon.stop()
    with fails(UnavailableError, "not_ready", "repeat it with the id long"):
        list(events)
    assert daemon.process.returncode == 0 and "Traceback" not in daemon.log


@pytest.mark.parametrize("how", ["kill", "restart"])
def test_a_container_that_died_keeps_its_files(daemon, small, how):
    cycle(small)
    run(small, "echo newest > file")
    getattr(daemon.containers(small)[0], how)()
    assert run(small, "cat file") == "newest\n"
    assert "crashed" in end_reasons(small)


def test_a_container_that_died_is_saved_unasked(daemon, small):
    run(small, "echo newest > file")
    daemon.containers(small)[0].kill()
    wait_for(lambda: end_reasons(small) == ["recovered", "crashed"])
    cycle(small)
    assert run(small, "cat file") == "newest\n"


def test_a_container_removed_unsaved_is_a_loss_on_record(daemon, small):
    run(small, "echo saved > file")
    saved_at = small.stop().saved_at
    run(small, "echo unsaved > file")
    daemon.containers(small)[0].remove(force=True)
    assert run(small, "cat file") == "saved\n"
    lost = list(small.sessions())[1]
    assert lost.end_reason == "lost" and saved_at < lost.lost_since < lost.ended_at


def test_a_kept_container_is_only_a_cache(daemon, small):
    run(small, "echo saved > file")
    small.stop()
    daemon.containers(small)[0].remove()
    assert run(small, "cat file") == "saved\n"
    assert end_reasons(small) == [None, "stopped"]


@pytest.mark.slow
def test_a_failed_set_up_leaves_nothing(new_daemon):
    daemon = new_daemon().start()
    with fails(InvalidRequestError, "unknown_user", "'ghost'"):
        daemon.client.sandbox("a", image=images.build(f"FROM {images.busybox()}\nUSER ghost"))
    wait_for(lambda: not daemon.containers())
    assert daemon.client.sandbox("a").created


@pytest.mark.skipif(CURRENT == "rootless", reason="that engine has a loopback of its own")
def test_a_slow_pull_stalls_no_other_sandbox(daemon, name, small):
    with socket.create_server(("127.0.0.1", 0)) as registry, ThreadPoolExecutor(1) as pool:
        image = f"127.0.0.1:{registry.getsockname()[1]}/slow"
        pull = pool.submit(daemon.client.sandbox, name, image=image)
        with registry.accept()[0]:
            cycle(small)
            assert run(small, "echo here") == "here\n" and not pull.done()
            registry.close()
        with fails(InvalidRequestError, "image_not_found", image):
            pull.result()
    assert daemon.client.sandbox(name, image=images.busybox()).created


@pytest.mark.slow
def test_an_image_that_moved_or_went(new_daemon):
    daemon, name = new_daemon().start(), uuid.uuid4().hex[:8]  # with no pool, which would hold the image
    tag = f"sandboxd-test:{name}"

    def build(version):
        images.build(f"FROM {images.busybox()}\nRUN echo {name} > /{version}\nENV VERSION={version}", tag=tag)
        return images.engine().images.get(tag)

    first = build("v1")
    box = daemon.client.sandbox(name, image=tag)
    run(box, "echo mine > file")
    cycle(box)
    for gone in (first, build("v2")):
        wait_for(
            lambda gone=gone: not images.engine().api.containers(all=True, filters={"ancestor": gone.id})
        )
        gone.remove(force=True)
        assert run(box, "cat file; echo $VERSION /v?") == "mine\nv1 /v1\n"
        cycle(box)

    daemon.sql(
        "UPDATE sandboxes SET image = json_set(image, '$.architecture', 'mips') WHERE id = :id",
        id=box.info().id,
    )
    with fails(ConflictError, "wrong_architecture", "is for mips"):
        box.exec("true")


@pytest.mark.slow
def test_a_pruned_guest_volume_is_made_again(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    run(box, "echo kept > file")
    cycle(box)
    wait_for(lambda: not daemon.containers())
    [volume] = images.engine().volumes.list(filters={"label": f"sandboxd.installation={daemon.installation}"})
    daemon.helpers()[0].remove(force=True)
    volume.remove()
    assert run(box, "cat file") == "kept\n"
