import os

from tests.support.daemon import wait_for


def test_a_file_goes_in_with_its_mode_and_comes_back(cli, small, tmp_path):
    data, file = os.urandom(3 << 20), tmp_path / "報告 #1:a.bin"
    file.write_bytes(data)
    file.chmod(0o750)
    cli("cp", file, f"{small.name}:/new/copy")
    assert small.exec("stat -c %a /new/copy").stdout == "750\n"
    cli("cp", f"{small.name}:/new/copy", "back")
    assert (tmp_path / "back").read_bytes() == data


def test_a_directory_as_target_keeps_the_files_name(cli, small, tmp_path):
    (tmp_path / "note").write_text("hi")
    (tmp_path / "out").mkdir()
    for target in ("/tmp", "/made/", ""):
        cli("cp", "note", f"{small.name}:{target}")
    assert small.exec("cat /tmp/note /made/note note").stdout == "hihihi"
    cli("cp", f"{small.name}:/tmp/note", "out")
    assert (tmp_path / "out/note").read_text() == "hi"


def test_directories_with_progress(cli, small, tmp_path):
    (tmp_path / "src/sub").mkdir(parents=True)
    (tmp_path / "src/sub/file").write_bytes(bytes(3_000_000))
    assert "3.0/3.0 MB" in cli.on_terminal("cp", "src", f"{small.name}:/tmp")
    cli("file", "mv", f"{small.name}:/tmp/src/sub", "/tmp/src/moved")
    assert cli.text("file", "ls", f"{small.name}:/tmp/src").endswith(" moved/\n")
    cli("cp", f"{small.name}:/tmp/src/.", "src")
    assert (tmp_path / "src/moved/file").stat().st_size == 3_000_000


def test_standard_streams(cli, small):
    cli("cp", "-", f"{small.name}:/piped", "--mode", "600", input=b"\0\xff")
    assert small.exec("stat -c %a /piped").stdout == "600\n"
    for target in ("-", "/dev/stdout"):
        assert cli("cp", f"{small.name}:/piped", target).stdout == b"\0\xff"


def test_a_download_keeps_the_local_link_and_mode(cli, small, tmp_path):
    small.write_file("/secret", "new")
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    cli("cp", f"{small.name}:/secret", "link")
    assert (tmp_path / "real").read_text() == "new" and (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_failed_download_leaves_the_old_file(cli, small, daemon, tmp_path):
    old = tmp_path / "old"
    old.write_text("precious")
    assert b"/absent" in cli("cp", f"{small.name}:/absent", old, code=1).stderr

    small.exec("truncate -s 20G /huge").check()
    process = cli.start("cp", f"{small.name}:/huge", old)
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.iterdir() if path != old))
    daemon.containers(small)[0].kill()
    assert process.wait(60) == 1
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "precious"


def test_bad_places_are_named(cli, small, tmp_path):
    small.write_file("/file", "x")
    assert b"absent: No such file" in cli("cp", "absent", f"{small.name}:x", code=1).stderr
    assert b"absent/x: No such file" in cli("cp", f"{small.name}:/file", "absent/x", code=1).stderr
    assert b"NAME:PATH" in cli("cp", "a", "b", code=2).stderr


def test_deleting_files(cli, small):
    small.write_file("/folder/file", "x")
    assert b"not empty" in cli("file", "rm", f"{small.name}:/folder", code=1).stderr
    cli("file", "rm", "-r", f"{small.name}:/folder")
    assert small.exec("test -e /folder").exit_code == 1
