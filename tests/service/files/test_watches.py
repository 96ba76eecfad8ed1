"""Watching a directory."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile

from sandboxd import (
    Client,
    CommandInterruptedError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
)
from sandboxd.guest.fs.watch import MAX_QUEUED
from tests.support.boxes import RELAY_PIDS, fails, run


def changes(box, act, **options):
    """What a watch on /w reports for `act`."""

    def start():
        act() if callable(act) else run(box, act, cwd="/w")
        run(box, "mkdir /w/end")

    box.mkdir("/w")
    watch = box.watch("/w", on_start=start, **options)
    found = [
        f"{change.type} {change.name}" for change in takewhile(lambda change: change.name != "end", watch)
    ]
    watch.close()
    run(box, "rmdir /w/end")
    return found


def test_each_kind_of_change(small):
    script = "echo 1 > a; chmod 600 a; mv a b; rm b; mkdir d; echo > d/unseen; echo > $(printf 'x\\377')"
    assert changes(small, script) == [
        *("create a", "write a", "chmod a", "rename a", "create b", "remove b", "create d"),
        *("create x\\xff", "write x\\xff"),
    ]
    assert changes(small, lambda: small.write_file("/w/up", "1")) == ["create up", "write up"]


def test_a_recursive_watch_follows_new_and_moved_directories(small):
    run(small, "mkdir -p /w/old/deep /w/leaving /outside; ln -s /outside /w/link")
    script = "echo > old/deep/a; mkdir -p new/deep; echo > new/deep/b; "
    script += "mv leaving /left; echo > /left/x; echo > link/y"
    found = set(changes(small, script, recursive=True))
    assert {"write old/deep/a", "create new/deep/b", "rename leaving"} <= found
    assert not any(change.endswith(("x", "y")) for change in found)


def test_a_watch_outlasts_a_pause_and_a_broken_link(small):
    def act():
        run(small, "echo > /w/a")
        small.pause()
        run(small, f"set -e; echo > /w/b; kill $({RELAY_PIDS}); echo > /w/c")

    assert [change for change in changes(small, act) if "create" in change] == [
        "create a",
        "create b",
        "create c",
    ]


def test_a_watch_that_ends_says_why(small):
    run(small, "mkdir -m 700 /w; touch /file")
    with fails(NotFoundError, "file_not_found", "/missing"):
        next(small.watch("/missing"))
    with fails(InvalidRequestError, "invalid_path", "/file"):
        next(small.watch("/file"))
    with fails(PermissionDeniedError, "permission_denied"):
        next(small.watch("/w", user="1000"))
    with fails(ConflictError, "watch_failed", "moved or deleted"):
        list(small.watch("/w", on_start=lambda: run(small, "mv /w /moved")))


def test_changes_that_are_never_read_are_bounded(daemon, small):
    api = f"{daemon.url}/e2b"
    key = daemon.http.post(
        f"{api}/sandboxes/{small.name}/connect", headers={"x-api-key": daemon.token}
    ).json()
    headers = {"x-access-token": key["envdAccessToken"], "authorization": ""}

    def call(method, **body):
        return daemon.http.post(f"{api}/filesystem.Filesystem/{method}", json=body, headers=headers).json()

    watcher, count = call("CreateWatcher", path="/dev/shm"), 0
    run(small, f"cd /dev/shm; seq {MAX_QUEUED + 1} | xargs mkdir")
    while events := (reply := call("GetWatcherEvents", **watcher)).get("events"):
        count += len(events)
    assert count == MAX_QUEUED and "faster than they were read" in reply["message"]


def test_a_busy_watch_does_not_undo_a_pause(small):
    small.spawn("while :; do mkdir /tmp/a; rmdir /tmp/a; sleep 0.01; done")
    with closing(small.watch("/tmp")) as watch, ThreadPoolExecutor() as pool:
        next(watch)
        reading = pool.submit(list, watch)
        for _ in range(3):
            run(small, "true")
            small.pause()
        small.stop()
        with fails(CommandInterruptedError, "interrupted", "stopped"):
            reading.result()
    assert small.info().state == "stopped"
    assert len(list(Client.of(small).events(sandbox=small.name, types=["sandbox.resumed"]))) == 2
