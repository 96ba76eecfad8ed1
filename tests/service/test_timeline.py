"""The timeline, summaries since a time, and restores with a preview and an undo."""

from datetime import UTC, datetime

import pytest

from sandboxd import (
    Client,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    calling_as,
)
from tests.support import images
from tests.support.boxes import run
from tests.support.daemon import wait_for


@pytest.fixture
def box(daemon, name):
    return daemon.client.sandbox(name, image=images.busybox(), snapshot_interval=None)


def paths(summary):
    return {item.path: item.change for item in summary.items}


def test_the_timeline_tells_the_story_and_wakes_nothing(daemon, box):
    box.write_file("/w/rate", "1")
    box.snapshot(note="Ready.")
    before = box.snapshot(note="Raise the rate.", reason="turn")
    with calling_as("agent-1"):
        box.exec("echo 2 > /w/rate; mkdir /w/.git; touch /w/.git/HEAD; exit 3")
        box.exec("true", internal=True)
    after = box.snapshot(note=before.note, reason="turn_end")
    box.update(snapshot_interval=1)
    for file in ("/w/a", "/w/b"):
        box.write_file(file, "")
        wait_for(lambda file=file: any(box.history(file)))
    box.pause()
    box.stop(evict=True)

    items = list(box.timeline())
    assert [(item.kind, item.text[:16]) for item in items[::-1]] == [
        ("session", "Started in a new"),
        ("snapshot", "Snapshot"),
        ("turn", "Raise the rate."),
        ("command", "echo 2 > /w/rate"),
        ("snapshot", "2 automatic snap"),
        ("session", "Paused"),
        ("session", "Stopped"),
    ]
    _, _, saved, command, turn, first, _ = items
    assert (first.detail, paths(first.changes)) == ("Ready.", {"/w/rate": "added"})
    assert (turn.changes.against, turn.changes.snapshot) == (before.id, after.id)
    assert paths(turn.changes) == {"/w/rate": "modified", "/w/.git": "added"}
    assert (command.detail, command.command.exit_code) == ("by agent-1 with the token operator", 3)
    assert paths(saved.changes) == {"/w/a": "added", "/w/b": "added"}

    paged, query = [], {"limit": 2}
    while True:
        page = daemon.http.get(f"sandboxes/{box.name}/timeline", params=query).json()
        paged += [item["id"] for item in page["items"]]
        if not page["next_cursor"]:
            break
        query["cursor"] = page["next_cursor"]
    assert paged == [item.id for item in items]
    assert box.info().state == "stopped" and len(list(box.sessions())) == 1


def test_since_compares_with_the_head_of_that_time(daemon, box, name):
    start = datetime.now(UTC)
    box.write_file("/a", "1")
    first = box.snapshot()
    box.write_file("/b", "1")
    last = daemon.client.snapshot(box.snapshot().id)
    assert paths(last.summary(since=first.created_at)) == {"/b": "added"}
    assert [change.path for change in last.diff(since=start)] == ["/a", "/b"]
    assert daemon.http.get(
        f"snapshots/{last.id}/summary", params={"since": "0001-01-01T00:00:00+01:00"}
    ).is_success
    assert last.summary(since=start).against is None and not last.summary(since=datetime.now(UTC)).items

    fork = box.fork(f"{name}-fork")  # what it inherited is no change of its own
    fork.write_file("/c", "1")
    assert paths(daemon.client.snapshot(fork.snapshot().id).summary(since=start)) == {"/c": "added"}


def test_a_restore_takes_the_last_version_that_differs(box):
    box.write_file("/f", "good")
    box.snapshot()
    assert not box.restore(None, "/f").changes.items
    box.write_file("/f", "bad")
    box.snapshot()
    box.snapshot()
    assert paths(box.restore(None, "/f").changes) == {"/f": "modified"} and box.read_file("/f") == b"good"
    box.snapshot()
    box.write_file("/f", "unsaved")
    box.restore(None, "/f")
    assert box.read_file("/f") == b"good"
    with pytest.raises(NotFoundError, match=r"No snapshot of .* has /never"):
        box.restore(None, "/never")


def test_a_restore_has_a_preview_and_an_undo(daemon, box, name, request):
    listing = "cd /d; grep -r . . | sort"
    run(box, "mkdir -p /d/sub; echo 1 > /d/edited; echo 1 > /d/sub/gone")
    old, was = box.snapshot().id, run(box, listing)
    run(box, "rm -r /d/sub; echo 2 > /d/edited; echo 2 > /d/new")
    edited = run(box, listing)
    box.stop()

    expected = {"/d/edited": "modified", "/d/sub/gone": "added"}
    assert paths(box.restore(old, "/d", dry_run=True).changes) == expected
    assert paths(box.restore(old, "/d", exact=True, dry_run=True).changes) == expected | {"/d/new": "deleted"}
    assert box.info().state == "stopped"
    token = daemon.client.create_token(name, sandboxes=[name], read_only=True).token
    request.addfinalizer(lambda: daemon.client.revoke_token(name))
    with pytest.raises(PermissionDeniedError):
        Client(daemon.url, token).sandbox(name, create=False).restore(old, "/d", dry_run=True)

    done = box.restore(old, "/d")
    assert (row := next(box.timeline())).text == "Restored /d" and paths(row.changes) == expected
    assert run(box, listing) == "./edited:1\n./new:2\n./sub/gone:1\n"
    box.restore(done.replaced_snapshot, "/d", exact=True)
    assert run(box, listing) == edited
    removed = box.restore(old, "/d/new", exact=True)
    assert removed.entry.path == "/d/new" and run(box, listing) == "./edited:2\n"
    box.restore(old, "/d", exact=True)
    assert run(box, listing) == was


def test_a_restore_leaves_unchanged_files_in_place(box):
    run(box, "mkdir /d; cd /d; echo 1 | tee open edited linked; ln linked twin")
    old, inode = box.snapshot().id, run(box, "stat -c %i /d/open")
    run(box, "cd /d; touch -d 2001-01-01 open; echo 2 > edited; rm twin")
    box.restore(old, "/d")
    assert run(box, "cd /d; stat -c %i open; cat edited; stat -c %h twin") == f"{inode}1\n2\n"


def test_an_exact_restore_deletes_nothing_through_a_link(box):
    run(box, "mkdir /d /other; ln -s /other /e")
    old = box.snapshot().id
    run(box, "echo 1 > /other/file; rmdir /d; ln -s /other /d; rm /e; mkdir /e; touch /e/file")
    for path, cause in (("/d/file", "no longer a directory"), ("/e/file", "led to /other/file")):
        for dry_run in (True, False):
            with pytest.raises(InvalidRequestError, match=cause):
                box.restore(old, path, exact=True, dry_run=dry_run)
    assert box.read_file("/other/file") == b"1\n"


def test_a_turn_does_not_take_the_end_of_a_later_turn(box):
    for note, reason in (("A", "turn"), ("A", "turn_end"), ("B", "turn_end")):
        box.write_file(f"/{note}-{reason}", "")
        box.snapshot(note=note, reason=reason)
    later, turn, *_ = box.timeline()
    assert (later.detail, turn.text, paths(turn.changes)) == ("B", "A", {"/A-turn_end": "added"})


def test_the_start_of_an_id_names_a_snapshot_if_it_is_unique(daemon, box):
    other = daemon.client.sandbox(f"{box.name}-other", wake=False)
    first, second = box.snapshot().id, box.snapshot().id
    assert daemon.client.find_snapshot(first[:8]).id == first
    for reference, sandbox in ((first[:3], None), (first[:7], other.name)):
        with pytest.raises(NotFoundError):
            daemon.client.find_snapshot(reference, sandbox=sandbox)
    box.snapshot()
    twin = first[:8] + "0" * 8
    daemon.sql(f"UPDATE snapshots SET id = '{twin}' WHERE id = '{second}'")
    try:
        with pytest.raises(ConflictError, match=twin):
            daemon.client.find_snapshot(first[:8])
    finally:
        daemon.sql(f"UPDATE snapshots SET id = '{second}' WHERE id = '{twin}'")
