import os

import pytest

from sandboxd import ConflictError, InvalidRequestError, NotFoundError, PermissionDeniedError
from tests.support import images, packages
from tests.support.boxes import fails, run

ODD = "報告 #1?50%+é.txt"


@pytest.fixture
def app(daemon, name):
    """As a user who is not root, in /srv/app, with a volume at /data."""
    return daemon.client.sandbox(name, image=images.opinionated())


@pytest.mark.parametrize("to", ["/", "/tmp/.."])
def test_the_root_is_no_place_to_move_to(small, to):
    with fails(ConflictError, "file_exists", "exists"):
        small.move("/etc", to)


def test_list_stat_and_mkdir(daemon, app):
    made = app.mkdir("a/b", mode=0o700)
    assert (made.path, made.type, made.mode, made.uid) == ("/srv/app/a/b", "directory", "0700", 4321)
    assert app.mkdir("a/b") == made
    app.write_file(f"a/{ODD}", "12345")
    run(app, "cd a; ln -s b link; mkfifo pipe; touch $(printf 'raw\\377')")
    listed = {entry.name: (entry.type, entry.target) for entry in app.list_files("a")}
    kinds = [("directory", None), ("symlink", "b"), ("fifo", None), ("file", None), ("file", None)]
    assert listed == dict(zip(["b", "link", "pipe", "raw\\xff", ODD], kinds, strict=True))
    assert (app.stat(f"a/{ODD}").size, app.stat("a/link", follow=True).type) == (5, "directory")
    run(app, "mkdir many; cd many; seq 2500 | xargs touch")
    assert [entry.name for entry in app.list_files("many")] == sorted(map(str, range(1, 2501)))

    app.mkdir("/closed", mode=0o700, user="root")
    for call in (lambda: list(app.list_files("/closed")), lambda: app.mkdir("/closed/a")):
        with fails(PermissionDeniedError, "permission_denied", "as app"):
            call()
    for call in (lambda: list(app.list_files("a/pipe")), lambda: app.mkdir("a/pipe")):
        with fails(InvalidRequestError, "invalid_path", "ot a directory"):
            call()
    with fails(NotFoundError, "file_not_found", "/srv/app/none"):
        app.stat("none")


def test_move(app):
    run(app, "mkdir dir; echo one > dir/f; echo two > g")
    with fails(ConflictError, "file_exists", "/srv/app/g exists"):
        app.move("dir/f", "g")
    with fails(InvalidRequestError, "invalid_path", "into itself"):
        app.move("dir", "dir/new/inner")
    assert app.move("dir", "/data/new/dir").type == "directory"  # another filesystem
    app.move("g", "/data/new/dir/f", replace=True)
    assert run(app, "ls; cat /data/new/dir/f; stat -c %U /data/new/dir") == "two\napp\n"
    app.move("/srv", "/moved", user="root")  # a directory of the image
    assert app.stat("/moved/app").type == "directory"


def describe(folder):
    return {
        path.relative_to(folder): (
            path.lstat().st_mode,
            path.lstat().st_nlink,
            os.readlink(path)
            if path.is_symlink()
            else (path.is_file() and path.read_bytes(), int(path.stat().st_mtime)),
        )
        for path in folder.rglob("*")
    }


def test_a_folder_goes_up_and_comes_down_the_same(app, tmp_path):
    source, back, progress = tmp_path / "source", tmp_path / "new" / "back", []
    (deep := source.joinpath(*["d" * 50] * 6)).mkdir(parents=True)
    (deep / ODD).write_bytes(os.urandom(3 << 20))
    (source / "empty").mkdir()
    (source / os.fsdecode(b"raw\xff")).touch(0o750)
    (source / "link").symlink_to("/etc/passwd")
    os.link(deep / ODD, source / "twin")
    deep.chmod(0o555)
    app.write_file("up/other", "stays")
    app.upload_folder(source, "up", on_progress=lambda *now: progress.append(now))
    assert run(app, "cat up/other; rm up/other; find up ! -user app") == "stays" and len(progress) > 3
    app.download_folder("up", back)
    assert describe(back) == describe(source)


def test_what_cannot_be_carried_is_named(app, tmp_path):
    run(app, "mkdir -p dir/sub; touch dir/sub/closed; chmod 0 dir/sub/closed; ln -s /data dir/way")
    with fails(PermissionDeniedError, "permission_denied", "/srv/app/dir/sub/closed"):
        app.download_folder("dir", tmp_path / "down")
    with fails(NotFoundError, "file_not_found"):
        app.download_folder("none", tmp_path / "down")
    assert os.listdir(tmp_path) == []
    for data, cause in (
        (b"no tar" * 200_000, "not a whole tar"),
        (packages.tar({"../out": ""}), "leads out"),
    ):
        with fails(InvalidRequestError, "invalid_archive", cause):
            app.write_archive("dir", data)
    with fails(InvalidRequestError, "invalid_path", "symbolic link"):
        app.write_archive("dir", packages.tar({"way/out": ""}))
    with fails(PermissionDeniedError, "permission_denied"):
        app.write_archive("/bin", packages.tar({"out": ""}))
    assert run(app, "find /srv /data /bin -name out") == ""


@pytest.mark.parametrize("root_mode", [0o755, 0o555])
def test_a_folder_with_read_only_directories_can_be_uploaded_again(box, tmp_path, root_mode):
    (locked := tmp_path / "up" / "locked").mkdir(parents=True)
    (tmp_path / "up" / "top").touch()
    (locked / "file").touch()
    locked.chmod(0o555)
    locked.parent.chmod(root_mode)
    for text in ("first", "second"):
        (locked / "file").write_text(text)
        box.upload_folder(locked.parent, "up")
    assert run(box, "stat -c %a up up/locked; cat up/locked/file") == f"{root_mode:o}\n555\nsecond"
