"""Tests taking snapshots of a running sandbox, and rolling back, forking and restoring."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import ConflictError, InvalidRequestError, NotFoundError, UnavailableError
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, run, survey
from tests.support.daemon import wait_for
from tests.support.proxy import Proxy


def test_a_snapshot_neither_stops_nor_wakes(daemon, name):
    box = daemon.client.sandbox(name, wake=False, labels={"null": "x"})
    blank = box.snapshot()
    assert box.info().state == "stopped" and not list(daemon.client.snapshot(blank.id).diff())
    pid = run(box, "echo one > f; sleep 600 & echo $!")
    live = box.snapshot("first try")
    assert (live.sandbox, live.parent, live.label, live.reason) == (name, blank.id, "first try", "manual")
    assert run(box, "pidof sleep") == pid and box.info().snapshot == live.id
    box.stop()
    cold = box.snapshot("cold")
    assert (cold.stored_bytes, box.info().state) == (0, "stopped")
    assert run(box, "cat f") == "one\n" and box.info().session.origin == "restarted"
    assert [s.reason for s in box.snapshots()] == ["manual", "stopped", "manual", "manual"]
    assert list(daemon.client.snapshots(sandbox=name, label="cold")) == [cold]
    assert [info.name for info in daemon.client.sandboxes(prefix=name, labels={"null": "x"})] == [name]


def test_automatic_snapshots_come_only_with_changes(daemon, name):
    box = daemon.client.sandbox(name, snapshot_interval=1)

    def settled():
        """Wait for a save that began after all calls so far."""
        for _ in range(2):
            run(box, "ls; touch /tmp/t; rm /tmp/t")
            before = box.info().saved_at
            wait_for(lambda before=before: box.info().saved_at != before)
        return [snapshot.reason for snapshot in box.snapshots()]

    assert settled() == []
    run(box, "echo one > f")
    assert settled() == ["auto"]
    run(box, "(sleep 3; echo two >> f) &")  # with no call in flight
    wait_for(lambda: daemon.client.snapshot(box.info().snapshot).read_file("f") == b"one\ntwo\n")
    daemon.containers(box)[0].remove(force=True)
    assert run(box, "cat f") == "one\ntwo\n" and end_reasons(box) == [None, "lost"]


def test_calls_go_on_during_snapshots(small):
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(lambda: [small.snapshot() for _ in range(5)])
        count = 0
        while not taken.done():
            small.write_file("last", str(count := count + 1))
            run(small, "cat last >> log; echo >> log")
        assert len(taken.result()) == 5
    cycle(small)
    assert run(small, "cat log").split() == [*map(str, range(1, count + 1))]


def test_a_rollback_can_be_undone(daemon, small):
    run(small, "mkdir /w; cd /w; echo one > f; ln f twin; A=1", shell="s")
    first, then = small.snapshot(), survey(small, "/w")
    run(small, "echo two > f; rm twin; echo new > g; A=2", shell="s")
    run(small, "echo x >> /w/runs; sleep 600 &", id="once")
    later = survey(small, "/w")

    rolled = small.rollback(first.id)
    head = daemon.client.snapshot(rolled.snapshot).info()
    assert (head.reason, head.source, head.parent) == ("rollback", first.id, rolled.replaced_snapshot)
    run(small, "echo x >> /w/runs; sleep 600 &", id="once")  # an id stays used
    assert survey(small, "/w") == then and run(small, "echo $A; pidof sleep; true", shell="s") == "1\n"
    small.rollback(rolled.replaced_snapshot)
    assert survey(small, "/w") == later


@pytest.mark.slow
def test_a_rollback_that_cannot_be(daemon, name, small):
    other = daemon.client.sandbox(name, image=images.opinionated(), persistent=False)
    with fails(NotFoundError, "snapshot_not_found", "'nope'"):
        small.rollback("nope")
    with fails(ConflictError, "other_image"):
        small.rollback(other.snapshot().id)
    with fails(ConflictError, "not_persistent"):
        other.rollback(other.info().snapshot)
    assert end_reasons(small) == end_reasons(other) == [None]


def test_a_fork_has_the_present_files_and_its_own_future(daemon, name):
    box = daemon.client.sandbox(name, env={"A": "1"}, memory_mb=100)
    run(box, "echo unsaved > f; echo private", id="c")
    fork = box.fork(f"{name}-fork", memory_mb=200)
    info = fork.info()
    assert (info.state, info.env, info.memory_mb, info.from_snapshot) == (
        "stopped",
        {"A": "1"},
        200,
        box.info().snapshot,
    )
    assert run(fork, "echo forked >> f; cat f") == "unsaved\nforked\n" and run(box, "cat f") == "unsaved\n"
    with fails(NotFoundError, "command_not_found"):
        fork.command("c")
    for taken in (name, fork.name):
        with fails(ConflictError, "name_taken"):
            box.fork(taken)
    assert [s.sandbox for s in daemon.client.snapshot(fork.snapshot().id).lineage()] == [fork.name] * 2 + [
        name
    ]

    box.delete()
    daemon.client.collect_garbage()
    cycle(fork)
    assert run(fork, "cat f") == "unsaved\nforked\n"


@pytest.mark.slow
def test_a_labelled_snapshot_outlives_its_sandbox_as_a_template(daemon, name):
    box = daemon.client.sandbox(name, image=images.opinionated())
    run(box, "echo tool > /data/tool")
    template = daemon.client.snapshot(box.snapshot().id)
    with fails(ConflictError, "snapshot_is_head"):
        template.delete()
    assert template.update(label="base").label == "base"
    box.stop()
    box.delete()
    assert [s.id for s in daemon.client.snapshots(sandbox=name)] == [template.id]
    with fails(ConflictError, "label_needed"):
        template.update(label=None)
    with fails(InvalidRequestError, "invalid_request", "own image"):
        daemon.client.sandbox(name, from_snapshot=template.id, image=images.busybox())

    new = daemon.client.sandbox(name, from_snapshot=template.id)
    assert run(new, "id -un; cat /data/tool") == "app\ntool\n" and len(list(new.snapshots())) == 1
    new.snapshot("purged")
    new.delete(purge=True)
    template.delete()
    assert not list(daemon.client.snapshots(sandbox=name))
    with fails(NotFoundError, "snapshot_not_found"):
        daemon.client.sandbox(name, from_snapshot=template.id)
    assert not list(daemon.client.sandboxes(prefix=name))


def test_a_file_that_is_gone_comes_back(daemon, small):
    for command in (
        "mkdir -p /a/b; echo 1 > /a/b/f",
        "touch /a/b/f /x",
        "echo 2 > /a/b/f; chown 7:8 /a/b/f /a",
        "rm -r /a",
    ):
        run(small, command)
        small.snapshot()
    gone, last, first = small.history("/a/b/f")
    assert [(v.change, v.entry and v.entry.uid) for v in (gone, last, first)] == [
        ("deleted", None),
        ("modified", 7),
        ("added", 0),
    ]
    for url, key, expected in (
        (
            f"sandboxes/{small.name}/history?path=/a/b/f&",
            "snapshot",
            [v.snapshot for v in (gone, last, first)],
        ),
        (f"snapshots/{gone.snapshot}/lineage?", "id", [each.id for each in small.snapshots()]),
    ):
        pages = [daemon.http.get(f"{url}limit=1").json()]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(daemon.http.get(f"{url}limit=1&cursor={cursor}").json())
        assert [page["items"][0][key] for page in pages] == expected
        assert daemon.http.get(f"{url}cursor=unknown").status_code == 422

    pid = run(small, "sleep 600 & echo $!")
    assert small.restore(last.snapshot, "/a/b/f").entry.path == "/a/b/f"
    assert run(small, "cat /a/b/f; stat -c %u /a /a/b/f; pidof sleep") == f"2\n7\n7\n{pid}"
    run(small, "echo 3 > /a/b/f; touch /a/b/newer")
    replaced = small.restore(first.snapshot, "/a").replaced_snapshot
    cycle(small)
    assert run(small, "cat /a/b/f; ls /a/b") == "1\nf\nnewer\n"
    assert daemon.client.snapshot(replaced).read_file("/a/b/f") == b"3\n"

    with fails(NotFoundError, "file_not_found", "/a/b/f"):
        small.restore(gone.snapshot, "/a/b/f")
    run(small, "rm -r /a; echo mine > /a")
    with fails(InvalidRequestError, "invalid_path", "/a is no longer a directory"):
        small.restore(first.snapshot, "/a/b/f")
    assert run(small, "cat /a") == "mine\n"


@pytest.mark.parametrize("backend", ["s3-postgres"])
@pytest.mark.slow
def test_an_s3_store_that_stalls_or_goes_away(new_daemon, minio):
    proxy = Proxy(socket.AF_INET, ("127.0.0.1", minio.port))
    daemon = new_daemon().start(env={"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}"})
    box = daemon.client.sandbox("a", snapshot_interval=None, cpus=0.2)
    box.snapshot()
    run(box, "(while :; do echo x >> log; done) &")
    states = []

    def while_the_store_is_asked(data):
        if data.startswith(b"PUT"):
            states.append(run(box, "cat /proc/[0-9]*/status | grep -c stopped; true"))

    proxy.inspect = while_the_store_is_asked  # an upload waits for a command, which a freeze would hold up
    box.snapshot()
    assert len(states) >= 4 and set(states) == {"0\n"}

    proxy.inspect = lambda data: False
    proxy.down()
    run(box, "echo kept > f")
    with fails(UnavailableError, "store_unavailable", "s3://"):
        box.stop(evict=True)
    assert box.info().state == "running" and "s3://" in box.info().save_error
    proxy.up()
    cycle(box)
    assert run(box, "cat f") == "kept\n"
    proxy.down()


def test_restoring_a_file_repairs_all_its_names_but_a_directory_leaves_outside_names_alone(small):
    run(small, "mkdir /d; echo good > /d/a; chmod 640 /d/a; ln /d/a /twin")
    good = small.snapshot().id
    run(small, "echo damaged and longer > /twin; chmod 600 /twin")
    small.restore(good, "/d/a")
    assert run(small, "cat /twin; stat -c '%h %a' /d/a") == "good\n2 640\n"
    run(small, "echo newer > /twin")
    small.restore(good, "/d")
    assert run(small, "cat /d/a /twin") == "good\nnewer\n"


def test_a_linked_file_keeps_its_holes_and_a_running_program_is_replaced(small):
    run(small, "echo start > /a; truncate -s 20M /a; ln /a /twin; cp /bin/busybox /sleep; ln /sleep /other")
    good = small.snapshot().id
    run(small, "echo damage > /a; /sleep 600 & until pidof sleep; do :; done")
    small.restore(good, "/a")
    small.restore(good, "/sleep")
    size, blocks, links = map(int, run(small, "stat -c '%s %b %h' /twin").split())
    assert (size, links) == (20 << 20, 2) and blocks < 1000 and run(small, "head -1 /twin") == "start\n"
