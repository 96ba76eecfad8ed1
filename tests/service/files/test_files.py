import hashlib
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import ConflictError, InvalidRequestError, NotFoundError, PermissionDeniedError
from tests.support.boxes import fails, run
from tests.support.daemon import wait_for


@pytest.mark.parametrize("path", ["報告 #1?50%+é.txt", "-rf $(x) `y` *", "two\nlines", " padded "])
def test_any_name(box, path):
    assert box.write_file(path, b"\xef\xbb\xbfa\r\n\xff").path == f"/workspace/{path}"
    assert box.read_file(path) == b"\xef\xbb\xbfa\r\n\xff"
    assert run(box, "ls") == f"{path}\n"
    box.delete_file(path)
    assert run(box, "ls -A") == ""


@pytest.mark.parametrize("size", [0, 200_000, 50_000_000])
def test_any_size(small, size):
    data = os.urandom(size)
    assert small.write_file("f", io.BytesIO(data)).size == size
    assert run(small, "sha256sum f").split()[0] == hashlib.sha256(data).hexdigest()
    assert b"".join(small.stream_file("f")) == data


def test_an_upload_belongs_to_its_user(box):
    assert box.write_file("new/s.sh", "#!/bin/sh\necho one\n", mode=0o755).mode == "0755"
    assert (
        run(box, "stat -c %U new new/s.sh; echo echo two >> new/s.sh; new/s.sh")
        == "sandbox\nsandbox\none\ntwo\n"
    )
    box.write_file("/opt/tool", "x", user="root")
    assert run(box, "stat -c '%U %a' /opt/tool") == "root 644\n"


def test_overwriting_keeps_mode_owner_and_links(box):
    run(
        box,
        "echo old old | tee plain linked >/dev/null; chmod 750 plain; ln linked twin; ln -s plain pointer",
    )
    box.write_file("pointer", "new", user="root")
    box.write_file("linked", "new")
    assert run(box, "stat -c '%U %a' plain; readlink pointer; cat plain twin") == "sandbox 750\nplain\nnewnew"
    box.write_file("/etc/hosts", "127.0.0.1 mounted\n", user="root")
    assert box.read_file("/etc/hosts") == b"127.0.0.1 mounted\n"


@pytest.mark.parametrize("set_up", ["touch /tmp/f", "touch /tmp/f; ln /tmp/f /tmp/twin"])
def test_of_uploads_at_once_one_wins_whole(box, set_up):
    run(box, set_up)
    contents, together = [b"A" * 20_000_000, b"B" * 19_000_000], threading.Barrier(2)

    def parts(data):
        yield data
        together.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda data: box.write_file("/tmp/f", parts(data)), contents))
    assert hashlib.md5(box.read_file("/tmp/f")).digest() in [hashlib.md5(data).digest() for data in contents]


def test_a_file_that_is_moved_during_an_upload_is_left_alone(box):
    run(box, "echo old > /tmp/f; chmod 600 /tmp/f")

    def parts():
        yield b"new"
        assert wait_for(lambda: box.exec("stat -c %a /tmp/.sandboxd-*").stdout) == "600\n"
        run(box, "mv /tmp/f /tmp/f.bak")

    box.write_file("/tmp/f", parts())
    assert run(box, "cat /tmp/f.bak /tmp/f") == "old\nnew"


def test_replacing_a_running_program_keeps_its_attributes(box):
    run(box, """cp /bin/sleep p; python3 -c 'import os; os.setxattr("p", "user.k", b"v")'; ./p 100 &""")
    wait_for(lambda: box.exec("pgrep -x p").exit_code == 0)
    box.write_file("p", "#!/bin/sh\necho new\n")
    assert run(box, """./p; python3 -c 'import os; print(os.getxattr("p", "user.k"))'""") == "new\nb'v'\n"


def test_likely_mistakes(box, tmp_path):
    assert box.write_file("~/x", "").path == "/home/sandbox/x"
    with fails(InvalidRequestError, "invalid_request", "0o755"):
        box.write_file("x", "", mode=755)
    for data in (io.StringIO("text"), tmp_path):
        with fails(InvalidRequestError, "invalid_request", "binary mode"):
            box.write_file("x", data)


def test_a_broken_upload_leaves_the_old_file(box):
    box.write_file("f", "old")

    def parts():
        yield b"x" * (1 << 20)
        wait_for(lambda: run(box, "ls -A") != "f\n")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.write_file("f", parts())
    wait_for(lambda: run(box, "ls -A") == "f\n")
    assert box.read_file("f") == b"old"


def test_what_cannot_be_read_or_written(box):
    run(box, "mkfifo fifo; mkdir folder; echo x > locked; chmod 000 locked; ln -s loop loop")
    for call in (box.read_file, lambda path: box.write_file(path, "x" * 5_000_000)):
        for path, kind, code, naming in [
            ("fifo", InvalidRequestError, "not_a_file", "a FIFO"),
            ("folder", InvalidRequestError, "not_a_file", "a directory"),
            ("/dev/zero", InvalidRequestError, "not_a_file", "a special file"),
            ("locked", PermissionDeniedError, "permission_denied", "/workspace/locked as sandbox"),
            ("/root/x", PermissionDeniedError, "permission_denied", "/root/x"),
            ("locked/x", InvalidRequestError, "invalid_path", "ot a directory"),
            ("x/" * 2045, InvalidRequestError, "invalid_path", "too long"),
            ("a\0b", InvalidRequestError, "invalid_request", "NUL"),
        ]:
            with fails(kind, code, naming):
                call(path)
    with fails(NotFoundError, "file_not_found", "/workspace/absent"):
        box.read_file("absent")
    assert box.read_file("locked", user="root") == b"x\n"
    assert b"Name:" in box.read_file("/proc/1/status")


def test_deleting(box):
    run(box, "mkdir -p a/b keep; touch a/b/c keep/me; ln -s ../keep a/link; ln -s keep pointer")
    with fails(ConflictError, "directory_not_empty", "recursive"):
        box.delete_file("a")
    with fails(PermissionDeniedError, "permission_denied"):
        box.delete_file("/etc/apt", recursive=True)
    for root in ("/", "//", "/tmp/..", "."):
        with fails(InvalidRequestError, "invalid_path"):
            box.delete_file(root, recursive=True, user="root")
    box.delete_file("a", recursive=True)
    with fails(InvalidRequestError, "invalid_path", "ot a directory"):
        box.delete_file("pointer/", recursive=True)
    box.delete_file("pointer", recursive=True)
    assert run(box, "find . -mindepth 1") == "./keep\n./keep/me\n"
    with fails(NotFoundError, "file_not_found"):
        box.delete_file("a")
