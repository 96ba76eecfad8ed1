from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import AtCapacityError, Client, IgnoredSettingsWarning, NotFoundError
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, run, wait_until_stopped
from tests.support.daemon import wait_for
from tests.support.engines import UNENFORCED, needs_limit


def test_get_or_create(daemon, name):
    box = daemon.client.sandbox(name, wake=False, labels={"a": "1"})
    assert box.created and box.info().state == "stopped" and not daemon.containers(box)
    assert box.stop().snapshot is None
    with pytest.warns(IgnoredSettingsWarning, match="own cpus.$"):
        again = daemon.client.sandbox(name, cpus=1, labels={"a": "1"}, image=None)
    info = again.info()
    assert not again.created and (info.state, info.session.origin, info.cpus) == ("running", "created", 2)
    with fails(NotFoundError, "sandbox_not_found"):
        daemon.client.sandbox(name.upper(), create=False)


def test_the_default_image(box):
    tools = ["bash", "git", "curl", "rg", "jq", "python3", "pip", "node", "cc"]
    assert len(run(box, ["which", *tools]).split()) == len(tools)
    result = box.exec("sudo id -un; echo 'int main(){return 4;}' | cc -xc - && ./a.out")
    assert (result.exit_code, result.stdout, result.stderr) == (4, "root\n", "")
    package = "mkdir -p p/DEBIAN p/opt; echo hi > p/opt/x; printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' > p/DEBIAN/control"  # noqa: E501
    assert run(box, f"{package}; dpkg -b p >&2; sudo apt-get install -y ./p.deb >&2; cat /opt/x") == "hi\n"


@needs_limit("memory_mb")
def test_a_container_is_confined(daemon, name):
    box = daemon.client.sandbox(name, cpus=0.5, memory_mb=100)
    [container] = daemon.containers(box)
    host = container.attrs["HostConfig"]
    assert (host["Memory"], host["MemorySwap"]) == (100 << 20, 100 << 20)
    assert (host["CpuQuota"] / host["CpuPeriod"], host["PidsLimit"]) == (0.5, 1024)
    assert [(mount["Type"], mount["RW"]) for mount in container.attrs["Mounts"]] == [("volume", False)]
    assert host["NetworkMode"] == "none" and run(box, "wc -l < /proc/net/route") == "1\n"
    assert run(box, "grep CapEff /proc/self/status", user="root") == "CapEff:\t00000000a00404fb\n"


def test_stop_keeps_the_container_and_can_be_repeated(daemon, small):
    run(small, "echo hi > note")
    [container] = daemon.containers(small)
    stopped = small.stop()
    assert stopped.snapshot and stopped.saved_at and stopped.session is None and small.stop() == stopped
    assert run(small, "cat note") == "hi\n"
    assert daemon.containers(small) == [container] and small.info().session.origin == "restarted"
    ended = list(small.sessions())[1]
    assert ended.cpu_seconds > 0 and ended.ended_at > ended.started_at
    assert bool(ended.peak_memory_bytes) == ("memory_mb" not in UNENFORCED)
    cycle(small)
    assert not daemon.containers(small)


def test_an_unchanged_sandbox_gets_no_new_snapshot(daemon, small):
    run(small, "true")
    small.stop()
    small.stat("/")  # on fuse-overlayfs, a new file's time can shift a little at the next start
    head = small.stop().snapshot
    small.read_file("/bin/busybox")
    assert small.stop().snapshot == head


def test_every_use_wakes_and_no_look_does(daemon, small):
    small.write_file("f", "x")
    small.exec("true", id="c")
    for use in (lambda: small.read_file("f"), lambda: small.write_file("g", ""), lambda: small.command("c")):
        small.stop()
        list(small.sessions()), list(daemon.client.sandboxes()), small.update(labels={"a": "b"})
        assert small.info().state == "stopped"
        use()
        assert small.info().state == "running"


@pytest.mark.slow
@needs_limit("memory_mb")
def test_changed_settings_reach_a_live_and_a_kept_container(daemon, small):
    small.update(env={"A": "1"}, memory_mb=200)
    assert run(small, "echo $A") == "1\n"
    assert daemon.containers(small)[0].attrs["HostConfig"]["Memory"] == 200 << 20
    small.stop()
    info = small.update(cpus=1.5)
    assert (info.env, info.memory_mb) == ({"A": "1"}, 200)
    assert run(small, "echo $A") == "1\n"
    assert daemon.containers(small)[0].attrs["HostConfig"]["CpuQuota"] == 150_000


def test_a_reused_name_inherits_nothing(daemon, small):
    run(small, "echo secret > file")
    old = small.stop()
    small.delete()
    with fails(NotFoundError, "sandbox_not_found", small.name):
        small.exec("true")
    assert not images.engine().api.containers(all=True, filters={"name": old.id})
    assert not (daemon.store / "snapshots" / old.snapshot).exists()
    new = daemon.client.sandbox(small.name, image=images.busybox())
    assert new.created and new.exec("cat file").exit_code == 1 and len(list(new.sessions())) == 1


@pytest.mark.parametrize("by", ["stop", "idle"])
def test_a_sandbox_that_is_not_persistent(daemon, name, by):
    box = daemon.client.sandbox(name, image=images.busybox(), persistent=False)
    sandbox_id = box.info().id
    box.stop() if by == "stop" else box.update(idle_timeout=0.5)
    wait_for(lambda: not list(daemon.client.sandboxes(prefix=name)))
    wait_for(lambda: not images.engine().api.containers(all=True, filters={"name": sandbox_id}))


def test_twenty_callers_get_one_container(daemon, name):
    def append(n):
        box = daemon.client.sandbox(name, image=images.busybox())
        run(box, f"echo {n} >> log")
        return box

    with ThreadPoolExecutor(20) as pool:
        boxes = list(pool.map(append, range(20)))
        box = boxes[0]
        cycle(box)
        list(pool.map(lambda n: run(box, f"echo {n} >> log"), range(20, 40)))
    assert sum(each.created for each in boxes) == 1
    assert len(daemon.containers(box)) == 1 and len(list(box.sessions())) == 2
    assert sorted(map(int, run(box, "cat log").split())) == list(range(40))


@pytest.mark.slow
def test_callers_racing_the_sweeper_lose_nothing(small):
    small.update(idle_timeout=0.01)
    for n in range(8):
        run(small, f"echo {n} >> log")
        wait_for(lambda: small.info().state != "running")
    assert run(small, "cat log").split() == [*map(str, range(8))]


def test_a_call_in_flight_is_not_idle(small):
    small.update(idle_timeout=2)
    assert run(small, "sleep 6; echo done") == "done\n"
    wait_until_stopped(small)
    session = next(small.sessions())
    assert session.end_reason == "idle" and (session.ended_at - session.started_at).total_seconds() >= 8


@pytest.mark.parametrize("kind", ["command", "cpu"])
@pytest.mark.slow
def test_unattended_work_keeps_it_awake_for_a_while(small, kind):
    if kind == "command":
        small.spawn("sleep 4; touch done")
    else:
        run(small, "(timeout 4 sh -c 'while :; do :; done'; touch done) &")
    small.update(idle_timeout=1)
    wait_until_stopped(small)
    assert small.read_file("done") == b""

    small.update(max_unattended=2)
    endless = small.spawn("while :; do :; done")
    wait_until_stopped(small)
    assert small.command(endless.id).state == "interrupted"


@pytest.mark.slow
def test_the_cap_on_running_sandboxes(new_daemon):
    daemon = new_daemon(max_running=3).start()
    client = Client(daemon.url, daemon.token, retries=0)
    pinned = client.sandbox("pinned", idle_timeout=None)
    a, b = (client.sandbox(name, pause_for=0) for name in "ab")
    # Reconciliation locks a new sandbox to publish it, and a locked sandbox is passed over.
    wait_for(lambda: not daemon.sql("SELECT id FROM sandboxes WHERE NOT published"))
    run(a, "true")
    passing = client.sandbox("passing", persistent=False)
    assert [box.info().state for box in (pinned, a, b)] == ["running", "running", "stopped"]
    assert end_reasons(b) == ["capacity"]

    busy = a.spawn("sleep 600")
    reply = daemon.http.put("/sandboxes/refused")
    assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (
        429,
        "at_capacity",
        "5",
    )
    with fails(AtCapacityError, "at_capacity"):
        b.exec("true")
    assert {info.name for info in client.sandboxes()} == {"pinned", "a", "b", "passing"}
    a.signal(busy.id)
    wait_for(lambda: a.command(busy.id).state == "finished")
    run(b, "true")
    assert [box.info().state for box in (pinned, passing, a)] == ["running", "running", "stopped"]


@pytest.mark.slow
def test_kept_containers_stay_within_their_budget(new_daemon):
    daemon = new_daemon(max_kept=2, max_kept_mb=5).start()
    boxes = [daemon.client.sandbox(name) for name in "abc"]
    for box in boxes:
        box.stop()
    wait_for(lambda: [len(daemon.containers(box)) for box in boxes] == [0, 1, 1])
    run(boxes[0], "head -c 6000000 /dev/urandom > big")
    boxes[0].stop()
    wait_for(lambda: not daemon.containers(boxes[0]))
    assert run(boxes[0], "wc -c < big") == "6000000\n"


@pytest.mark.slow
def test_containers_that_are_not_ours_to_remove(new_daemon, daemon, small):
    other = new_daemon().start()
    stray = images.engine().containers.create(
        images.busybox(), ["true"], labels={"sandboxd.installation": other.installation}
    )
    wait_for(lambda: f"Container {stray.name} has our label" in other.log)
    assert stray in other.containers() and daemon.containers(small)[0].status == "running"
