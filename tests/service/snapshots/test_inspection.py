"""Tests reading, comparing and exporting snapshots without a container."""

import io
import subprocess
import tarfile

import pytest

from sandboxd import InvalidRequestError, NotFoundError
from tests.support import images
from tests.support.boxes import fails, python, run


@pytest.fixture
def frozen(daemon, small):
    """Returns a function that runs a command, and then takes and returns a snapshot."""

    def after(command):
        run(small, command)
        return daemon.client.snapshot(small.stop(evict=True).snapshot)

    yield after
    assert not daemon.containers(small)


def pages(daemon, url, **params):
    items, cursor = [], {}
    while True:
        page = daemon.http.get(url, params=params | cursor).json()
        items += page["items"]
        if not page["next_cursor"]:
            return items
        cursor = {"cursor": page["next_cursor"]}


def test_ls_and_cat(daemon, frozen):
    snapshot = frozen(r"""
        mkdir -p /w/d; cd /w; echo hi > 'é #?'; chmod 4750 'é #?'; mkfifo p; ln -s /w/d abs; ln -s loop loop
        touch $(printf 'z\377'); printf x | dd of=d/holes bs=1 seek=600000; truncate -s 2000000 d/holes
    """)
    entries = list(snapshot.tree("/w"))
    assert [(e.name, e.type, e.size, e.target) for e in entries] == [
        ("abs", "symlink", 0, "/w/d"),
        ("d", "directory", 2_000_000, None),
        ("loop", "symlink", 0, "loop"),
        ("p", "fifo", 0, None),
        ("z\\xff", "file", 0, None),
        ("é #?", "file", 3, None),
    ]
    assert [e["name"] for e in pages(daemon, f"/snapshots/{snapshot.id}/tree", path="w", limit=1)] == [
        e.name for e in entries
    ]
    assert [(e.path, e.mode) for e in snapshot.tree("/w/é #?")] == [("/w/é #?", "4750")]
    assert (
        snapshot.read_file("/../w/abs/../é #?") == b"hi\n"
        and snapshot.read_file("/bin/busybox")[:4] == b"\x7fELF"
    )
    assert b"".join(snapshot.stream_file("/w/abs/holes")) == bytes(600_000) + b"x" + bytes(1_399_999)
    for path, kind, code in [
        ("/w/absent/x", NotFoundError, "file_not_found"),
        ("/w/d", InvalidRequestError, "not_a_file"),
        ("/w/p", InvalidRequestError, "not_a_file"),
        ("/w/loop", InvalidRequestError, "invalid_path"),
    ]:
        with fails(kind, code, path):
            snapshot.read_file(path)


def test_diff(daemon, frozen):
    def listed(changes):
        return [f"{change.change} {change.path}" for change in changes]

    first = frozen(
        "mkdir -p /w/old/x; cd /w; touch old/x/f same mode kind old.txt; echo 1 > edit; rm /bin/vi"
    )
    assert listed(first.diff())[:3] == ["deleted /bin/vi", "added /w", "added /w/edit"]
    second = frozen("cd /w; rm -r old kind; mkdir kind; touch kind/in same; chmod 600 mode; echo 2 > edit")
    expected = ["modified /w/edit", "modified /w/kind", "added /w/kind/in", "modified /w/mode"]
    expected += ["deleted /w/old", "deleted /w/old/x", "deleted /w/old/x/f"]
    assert listed(second.diff()) == expected
    paged = pages(daemon, f"/snapshots/{second.id}/diff", limit=1)
    assert [f"{item['change']} {item['path']}" for item in paged] == expected
    assert listed(first.diff(second.id, path="/w/old/x")) == ["added /w/old/x", "added /w/old/x/f"]
    assert listed(second.diff(internal=True))[0].startswith("added /.sandboxd/commands/")
    with fails(NotFoundError, "file_not_found"):
        list(second.diff(path="/nothing"))


@pytest.mark.slow
def test_patches_apply(small, frozen, tmp_path):
    numbers = [b"%d\n" % n for n in range(30_000)]
    old = {
        "crlf": b"\xef\xbb\xbfa\r\nb\r\n",
        "no end": b"a\nb",
        "gone": b"x\n",
        "feed": b"a\fb\rc\n",
        "many": b"".join(numbers),
    }
    numbers[::2] = [b"x" + line for line in numbers[::2]]
    new = {
        "crlf": b"\xef\xbb\xbfa\r\nc\r\n",
        "no end": b"a\nb\n",
        "née": b"y",
        "feed": b"a\fb\rd\n",
        "many": b"".join(numbers),
    }
    for files in (old, new):
        run(small, "rm -rf /w")
        for name, data in files.items():
            small.write_file(f"/w/{name}", data)
        snapshot = frozen("head -c 100 /dev/urandom | cat /bin/busybox - > /w/binary")
    (tmp_path / "w").mkdir()
    for name, data in old.items():
        (tmp_path / "w" / name).write_bytes(data)
    patches = {change.path: change.patch for change in snapshot.diff(patch=True)}
    assert patches.pop("/w/binary") is None
    subprocess.run(["git", "apply"], input="".join(patches.values()).encode(), cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes() for path in (tmp_path / "w").iterdir()} == new


def test_export(small, frozen, name):
    run(
        small,
        "mkdir /w; cd /w; echo hi > a; ln a b; ln -s a c; chown 5:6 a; truncate -s 1000000 h"
        f"; touch {'x' * 200}",
    )
    python(small, "import os; os.setxattr('/w/a', 'user.k', b'\\0\\xff')")
    snapshot = frozen("true")
    with tarfile.open(fileobj=io.BytesIO(b"".join(snapshot.export("/w")))) as archive:
        assert archive.getnames() == ["w", "w/a", "w/b", "w/c", "w/h", "w/" + "x" * 200]
        a, b, c = map(archive.getmember, ("w/a", "w/b", "w/c"))
        assert (a.uid, a.gid, a.pax_headers["SCHILY.xattr.user.k"]) == (5, 6, "\0\udcff")
        assert (b.islnk(), b.linkname, c.issym(), c.linkname) == (True, "w/a", True, "a")
        assert archive.extractfile("w/h").read() == bytes(1_000_000)

    engine = images.engine()
    engine.api.import_image_from_data(b"".join(snapshot.export()), "sandboxd-test", name)
    try:
        command = ["sh", "-c", "cat /w/b; stat -c %u:%h /w/a; ls -d /.sandboxd 2>/dev/null; true"]
        assert (
            engine.containers.run(f"sandboxd-test:{name}", command, remove=True, network_mode="none")
            == b"hi\n5:2\n"
        )
    finally:
        engine.images.remove(f"sandboxd-test:{name}", force=True)
