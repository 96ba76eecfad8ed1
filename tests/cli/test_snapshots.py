import os
import subprocess
import tarfile
import uuid

import pytest

from sandboxd.cli.app import SNAPSHOT_VERBS
from tests.support import images
from tests.support.boxes import run

HOSTILE = "it's [red]\x1b[2J\n\u202e"
SPELLED = r"it's [red]\x1b[2J\n\u202e"


@pytest.fixture
def box(daemon, name):
    """Has only the snapshots that the test takes, and leaves none behind."""
    yield daemon.client.sandbox(name, image=images.busybox(), snapshot_interval=None)
    for info in list(daemon.client.sandboxes(prefix=name)):
        daemon.client.sandbox(info.name, create=False).delete(purge=True)


@pytest.mark.slow
def test_a_deleted_file_comes_back_in_two_commands(cli, box):
    path = f"/work/{HOSTILE}"
    for text in ("draft", "final"):
        box.write_file(path, text, mode=0o640)
        box.snapshot(text)
    box.delete_file(path)
    box.stop(evict=True)

    found = cli.text("snapshot", "history", box.name, path)
    assert [line.split()[3] for line in found.splitlines()[1:4]] == ["deleted", "modified", "added"]
    assert "\x1b" not in found and f"Restored /work/{SPELLED} from" in cli.paste(found)
    assert box.read_file(path) == b"final" and run(box, "stat -c %a /work/*") == "640\n"

    # Without --from: the last version that differs from the present one.
    box.delete_file(path)
    box.snapshot()
    cli("snapshot", "restore", box.name, path)
    assert box.read_file(path) == b"final"
    assert "Nothing to restore" in cli.text("snapshot", "restore", box.name, path, "--from", "final")
    undo = cli.text("snapshot", "restore", box.name, path)
    assert box.read_file(path) == b"draft"
    cli.paste(undo)
    assert box.read_file(path) == b"final"
    cli("snapshot", "restore", box.name, "work", "--from", "draft")
    assert box.read_file(path) == b"draft"
    assert b"has /never" in cli("snapshot", "restore", box.name, "/never", code=1).stderr


def test_what_changed_last_night(cli, box):
    run(box, "mkdir -p /w/.git; echo 1 > /w/rate")
    first = cli.text("snapshot", "create", box.name, "--note", HOSTILE)
    run(box, "cd /w; echo 2 > rate; touch .git/a .git/b")
    box.stop()
    told = cli.text("timeline", box.name, "--since", "12 hours")
    assert "\x1b" not in told and "it's [red]" in told and "$ cd /w; echo 2 > rate" in told
    diff = ("snapshot", "diff", box.name, "--against", first[:8])
    assert cli.text(*diff).splitlines() == ["modified  /w/rate", "added     /w/.git/a", "added     /w/.git/b"]
    assert cli.on_terminal(*diff).splitlines()[1:3] == [
        "modified  /w/rate",
        "modified  /w/.git/  (generated, +0 B)",
    ]
    assert "Files: 1 added, 0 modified" in cli.text("snapshot", "diff", box.name, "--since", "12h")


def test_units_and_words_as_people_type_them(cli, box):
    options = ("--memory", "1G", "--disk-mb", "Never", "--pause-for", "2 hours", "--delete-after", "none")
    info = cli.json("update", box.name, *options, "--retention-daily", "7d")
    assert [info[key] for key in ("memory_mb", "disk_mb", "pause_for", "delete_after")] == [
        1024,
        None,
        7200,
        None,
    ]
    assert info["retention"]["daily"] == 7 * 86400
    assert box.name in cli.text("list", "--state", "Running")
    assert "get_or_create_sandbox" in cli.text("audit", "--since", "12h", "--sandbox", box.name)


@pytest.mark.slow
def test_looking_inside_and_taking_out(cli, box, daemon, tmp_path):
    binary = os.urandom(100) + b"\0"
    before = {"a b.txt": b"one\r\n\ttwo\n", "gone": b"old\n", "binary": binary}
    after = {"a b.txt": b"one\r\n\t\x1b[2Jtw\xc3\xb6", "new/file": b"new\n", "binary": binary * 2}
    for path, data in before.items():
        box.write_file(f"/work/{path}", data)
    first = cli.text("snapshot", "create", box.name, "--label", HOSTILE).strip()
    box.delete_file("/work/gone")
    for path, data in after.items():
        box.write_file(f"/work/{path}", data)
    box.write_file(f"/tmp/{HOSTILE}", "")
    box.stop(evict=True)

    listed = cli.text("snapshot", "list", "--label", HOSTILE).splitlines()
    assert len(listed) == 2 and listed[1].startswith(first) and listed[1].endswith(SPELLED)
    shown = dict(line.split(None, 1) for line in cli.text("snapshot", "show", box.name).splitlines())
    assert shown["parent"] == first and shown["size"].endswith("iB") and shown["savings"].endswith("%)")
    assert SPELLED in cli.on_terminal("snapshot", "ls", box.name, "/tmp", env={"COLUMNS": "120"})
    assert cli("snapshot", "cat", f"{box.name}:{HOSTILE}", "/work/binary").stdout == binary
    changes = cli.text("snapshot", "diff", box.name).splitlines()
    assert {f"added     /tmp/{SPELLED}", "added     /work/new/", "deleted   /work/gone"} <= set(changes)

    cli("snapshot", "export", first, "/work", "-o", "work.tar")
    subprocess.run(["tar", "xf", "work.tar"], cwd=tmp_path, check=True)
    diff = ("snapshot", "diff", box.name, "--against", first, "--path", "/work", "--patch")
    patch = cli(*diff)
    assert b"/work/binary was modified" in patch.stderr
    subprocess.run(["git", "apply", "-p2"], input=patch.stdout, cwd=tmp_path / "work", check=True)
    files = (path for path in (tmp_path / "work").rglob("*") if path.is_file())
    patched = {str(path.relative_to(tmp_path / "work")): path.read_bytes() for path in files}
    assert patched == after | {"binary": binary}
    assert "+\t\\x1b[2Jtwö\n" in cli.on_terminal(*diff)
    with tarfile.open(tmp_path / "work.tar") as tar:
        assert set(tar.getnames()) == {"work", *(f"work/{path}" for path in before)}

    assert "-o FILE" in cli.on_terminal("snapshot", "export", box.name, code=2)
    tag, export = f"sandboxd-test-{uuid.uuid4().hex}", cli.start("snapshot", "export", box.name)
    subprocess.run(["docker", "import", "-", tag], stdin=export.stdout, check=True)
    try:
        assert export.wait(60) == 0
        words = ["docker", "run", "--rm", "--network", "none", tag, "cat", "/work/new/file"]
        assert subprocess.check_output(words) == b"new\n"
    finally:
        images.engine().images.remove(tag, force=True)
    assert daemon.containers(box) == []


@pytest.mark.slow
def test_rollback_fork_template_and_what_outlives_a_sandbox(cli, box, daemon):
    name, fork, copy = box.name, f"{box.name}-fork", f"{box.name}-copy"
    assert b"no snapshot yet" in cli("snapshot", "show", name, code=1).stderr
    box.write_file("/note", "good")
    good = box.snapshot("v:1").id
    box.write_file("/note", "unsaved")
    assert b"no snapshot 'v2'" in cli("rollback", name, "v2", code=1).stderr
    undo = cli.text("rollback", name, "v:1")
    assert box.read_file("/note") == b"good"
    cli.paste(undo)

    cli("fork", name, fork)
    assert daemon.client.sandbox(fork, create=False).read_file("/note") == b"unsaved"
    line = cli.json("snapshot", "log", fork)
    assert (line[0]["sandbox"], line[-1]["id"]) == (fork, good)

    other, head = line[-2]["id"], box.info().snapshot
    cli("snapshot", "label", other, "v:1")
    ambiguous = cli("rollback", name, f"{name}:v:1", code=1).stderr.decode()
    assert good in ambiguous and other in ambiguous
    assert cli.json("snapshot", "label", other, "--remove")["label"] is None
    assert f"{head} is the head" in cli("snapshot", "rm", name, other, code=1).stderr.decode()
    assert other not in [info.id for info in box.snapshots()]

    removed = cli.text("rm", name)
    assert "Labelled snapshots stay: 'v:1'" in removed
    assert b"is deleted" in cli("snapshot", "log", name, code=1).stderr
    settings = ("--snapshot-interval", "90", "--retention-all", "0", "--retention-hourly", "7200")
    cli("create", copy, "--from-snapshot", f"{name}:v:1", *settings, "--no-wake")
    made = daemon.client.sandbox(copy, create=False)
    assert made.info().snapshot_interval == 90
    cli("update", copy, "--snapshot-interval", "never", "--retention-daily", "86400")
    shown = dict(line.split(None, 1) for line in cli.text("show", copy).splitlines())
    assert shown["retention"] == "all for 0 seconds, hourly for 2 hours, daily for 1 day"
    assert (shown["snapshot_interval"], shown["from_snapshot"]) == ("never", good)

    cli.paste(removed)
    assert b"no sandbox named" in cli("snapshot", "list", name, code=1).stderr
    assert daemon.client.snapshot(made.snapshot("kept").id).read_file("/note") == b"good"
    assert cli.text("rm", "--purge", copy) == f"Deleted {copy}.\n"
    assert list(daemon.client.snapshots(sandbox=copy)) == []


def test_a_closed_stdout_ends_a_download_quietly(cli, box):
    process = cli.start("snapshot", "export", box.snapshot().id)
    assert process.stdout.read(1)
    process.stdout.close()
    assert process.wait(60) == 141 and process.stderr.read() == b""


@pytest.mark.parametrize("verb", SNAPSHOT_VERBS)
def test_a_verb_without_the_word_snapshot_gets_a_hint(cli, verb):
    assert f"Did you mean 'snapshot {verb}'?" in cli(verb, "shop", code=2).stderr.decode()
    cli("snapshot", verb, "--help")
