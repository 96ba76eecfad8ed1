"""A failed file operation reports its errno."""

import pytest

from sandboxd import SandboxdError
from tests.support.boxes import run


def test_each_failure_has_its_errno(daemon, small):
    run(small, "mkdir -p /folder/inner; touch /file /other; mkfifo /fifo; ln -s loop /loop")
    snapshot = daemon.client.snapshot(small.snapshot().id)
    empty_tar = bytes(1024)
    cases = [
        (small.read_file, ["/folder"], "not_a_file", "EISDIR"),
        (small.write_file, ["/folder", ""], "not_a_file", "EISDIR"),
        (small.read_file, ["/fifo"], "not_a_file", "ENXIO"),
        (lambda path: list(small.list_files(path)), ["/file"], "invalid_path", "ENOTDIR"),
        (small.read_file, ["/file/x"], "invalid_path", "ENOTDIR"),
        (small.write_file, ["/file/x", ""], "invalid_path", "ENOTDIR"),
        (small.write_file, ["/file/x/y", ""], "invalid_path", "ENOTDIR"),
        (small.mkdir, ["/file/x"], "invalid_path", "ENOTDIR"),
        (small.mkdir, ["/file"], "invalid_path", "EEXIST"),
        (small.move, ["/other", "/file/x"], "invalid_path", "ENOTDIR"),
        (small.move, ["/other", "/file"], "file_exists", "EEXIST"),
        (small.write_archive, ["/file", empty_tar], "invalid_path", "ENOTDIR"),
        (small.delete_file, ["/folder"], "directory_not_empty", "ENOTEMPTY"),
        (small.stat, ["/absent"], "file_not_found", "ENOENT"),
        (small.read_file, ["/loop"], "invalid_path", "ELOOP"),
        (lambda path: small.write_file(path, "", user="1000"), ["/file"], "permission_denied", "EACCES"),
        (snapshot.read_file, ["/folder"], "not_a_file", "EISDIR"),
        (snapshot.read_file, ["/fifo"], "not_a_file", "ENXIO"),
        (snapshot.read_file, ["/absent"], "file_not_found", "ENOENT"),
        (snapshot.read_file, ["/loop"], "invalid_path", "ELOOP"),
    ]
    for call, arguments, code, errno in cases:
        with pytest.raises(SandboxdError) as caught:
            call(*arguments)
        assert (caught.value.code, caught.value.errno) == (code, errno), caught.value


def test_only_problems_about_files_have_the_field(daemon, small):
    assert daemon.http.get(f"/sandboxes/{small.name}/files?path=/").json()["errno"] == "EISDIR"
    assert "errno" not in daemon.http.get(f"/sandboxes/{small.name}/commands/absent").json()
