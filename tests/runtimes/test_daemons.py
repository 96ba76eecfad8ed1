"""Two daemons on one PostgreSQL and one bucket."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from sandboxd import CommandInterruptedError
from tests.support import images, launcher
from tests.support.boxes import cycle, end_reasons, fails, run, wait_until_paused, wait_until_stopped
from tests.support.daemon import Daemon, variables, wait_for
from tests.support.fleet import logged, race, shared_settings
from tests.support.sites import ONLY_SITES

HEAVY = "head -c 30000000 /dev/urandom > /heavy"  # so that a stop or a restore can be caught in the middle


@pytest.fixture(scope="module")
def pair(tmp_path_factory, cluster, postgres, minio, sites):
    settings = shared_settings(postgres, minio) | sites.settings | {"image": images.busybox(), "lease": 4}
    with ExitStack() as stack:
        pair = [Daemon(tmp_path_factory.mktemp("daemon"), cluster, **settings) for _ in range(2)]
        for daemon in pair:
            daemon.env |= minio.env
            stack.callback(daemon.close)
        with ThreadPoolExecutor() as pool:  # also the first start is a race
            yield list(pool.map(Daemon.start, pair))
        assert "Traceback" not in pair[0].log + pair[1].log


@pytest.fixture
def daemon(pair):
    yield pair[1]
    for each in pair:
        print(each.log[-3000:])


@contextmanager
def struck(daemon, fault):
    """Afterwards it serves again."""
    daemon.kill() if fault == "killed" else daemon.process.send_signal(signal.SIGSTOP)
    seen = daemon.log.count("Ready at")
    try:
        yield
    finally:
        daemon.start() if fault == "killed" else daemon.process.send_signal(signal.SIGCONT)
        wait_for(lambda: daemon.log.count("Ready at") > seen)


def owner(daemon, name):
    return daemon.sql("SELECT keeper FROM sandboxes WHERE name = :name", name=name)


@pytest.mark.many_pods
def test_each_sees_what_the_other_does(pair, name):
    one = pair[0].client.sandbox(
        name, network=ONLY_SITES, services={"web": {"command": "httpd -f -p 80 -h /tmp"}}
    )
    other = pair[1].client.sandbox(name)
    run(other, "cd /tmp; wget -qO index.html http://plain.test/echo/", shell="s")
    one.update(env={"A": "new"})
    assert run(one, "pwd", shell="s") == "/tmp\n" and run(other, "echo $A") == "new\n"

    host = httpx2.URL(one.expose(80, public=True).url).netloc.decode()

    def visit():
        return httpx2.get(pair[1].url, headers={"host": host}, trust_env=False, timeout=60).status_code

    wait_for(lambda: visit() == 200)
    one.unexpose(80)
    wait_for(lambda: visit() == 404)

    other.update(idle_timeout=1)
    wait_until_stopped(one)
    one.update(idle_timeout=None)
    with fails(CommandInterruptedError, "interrupted"):
        for _ in other.stream("sleep 1000"):
            one.delete()


@pytest.mark.parametrize("fault", [pytest.param(None, marks=pytest.mark.many_pods), "killed", "suspended"])
@pytest.mark.racing
def test_fifty_callers_get_one_session_and_lose_no_append(pair, name, fault):
    with ExitStack() as stack:

        def strike():
            [victim] = [daemon for daemon in pair if f"{name}: created" in daemon.log]
            before = owner(victim, name)
            stack.enter_context(struck(victim, fault))
            wait_for(lambda: owner(victim, name) != before)

        expected = race([daemon.http for daemon in pair], name, strike if fault else lambda: None)
    box = pair[0].client.sandbox(name)
    assert end_reasons(box) == [None]
    assert logged(box) == expected
    cycle(box)
    saved = pair[1].client.snapshot(box.info().snapshot).read_file("/log")
    assert sorted(map(int, saved.split())) == expected


@pytest.mark.slow
@pytest.mark.many_pods
@pytest.mark.parametrize("state", ["stopping", "starting"])
def test_a_stalled_daemon_overwrites_no_head_and_removes_no_container(pair, name, state):
    late, box = (daemon.client.sandbox(name, snapshot_interval=None) for daemon in pair)
    run(box, f"{HEAVY}; echo old > /note")
    if state == "starting":
        cycle(box)
    with ThreadPoolExecutor() as pool:
        pool.submit(
            pair[0].http.post,
            f"sandboxes/{name}/{'stop' if state == 'stopping' else 'exec'}",
            json=({"evict": True} if state == "stopping" else {"command": "true"}),
        )
        wait_for(lambda: box.info().state == state)
        with struck(pair[0], "suspended"):
            run(box, "echo saved >> /note")
            head = box.snapshot().id
            run(box, "echo unsaved >> /note")
            session = box.info().session
    assert (late.info().snapshot, late.info().session) == (head, session)
    assert late.read_file("/note") == b"old\nsaved\nunsaved\n" and "lost" not in end_reasons(box)
    assert pair[0].client.verify_store().ok


@pytest.mark.many_pods
def test_a_pause_is_seen_resumed_and_taken_over_by_the_other(pair, name):
    one, other = (daemon.client.sandbox(name) for daemon in pair)
    pid = run(other, "sleep 9999 >/dev/null 2>&1 & echo $!").strip()
    for pausing, using in ((one, other), (other, one)):
        assert pausing.pause().paused and using.info().paused
        assert run(using, f"cut -d' ' -f3 /proc/{pid}/stat") == "S\n" and not pausing.info().paused
    one.update(idle_timeout=0.2, pause_for=3600)
    wait_until_paused(other)
    before = owner(pair[1], name)
    with struck(pair[0], "killed"):
        wait_for(lambda: owner(pair[1], name) != before)
        assert other.info().paused and end_reasons(other) == [None]
        other.update(pause_for=0.1)
        wait_until_stopped(other)


@pytest.mark.slow
def test_one_collects_while_the_other_stores_the_same_content_again(pair, name):
    fill = "for n in $(seq 40); do seq $n 20000 > /file$n; done"
    box = pair[0].client.sandbox(name)
    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            run(box, fill)
            garbage = box.snapshot()
            run(box, "rm /file*")
            box.snapshot()
            pair[1].client.snapshot(garbage.id).delete()
            digest = run(box, f"{fill}; cat /file* | sha256sum")
            collections = [pool.submit(daemon.client.collect_garbage) for daemon in pair]
            last = box.snapshot()
            assert [collection.result() for collection in collections]
            assert pair[1].client.verify_store().ok
            fork = pair[1].client.sandbox(f"{name}-fork", from_snapshot=last.id)
            assert run(fork, "cat /file* | sha256sum") == digest
            fork.delete()
            run(box, "rm /file*")
            box.snapshot()
            pair[1].client.snapshot(last.id).delete()


@pytest.mark.many_pods
@pytest.mark.parametrize(
    "unlike", [{"shared": False}, {"secret_key": "another" * 5}, {"token": "another" * 5}], ids=str
)
def test_a_daemon_that_would_not_fit_in_is_refused(pair, unlike, tmp_path):
    settings = pair[0].settings | unlike | {"port": 0, "data_dir": tmp_path}
    env = pair[0].env | variables(settings)
    done = launcher.run([sys.executable, "-m", "sandboxd", "serve"], env=env)
    assert done.returncode and "Another sandboxd" in done.stderr
