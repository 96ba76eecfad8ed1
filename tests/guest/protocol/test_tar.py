import io
import os
import tarfile

import pytest

from sandboxd.guest.protocol import tar


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, 3 * (kind == tarfile.REGTYPE)
            member.mode = 0o4755
            tar.addfile(member, io.BytesIO(b"new"))
    return io.BytesIO(buffer.getvalue())


def file(name):
    return name, tarfile.REGTYPE, ""


@pytest.fixture
def outside(tmp_path):
    """A folder beside the target, which must stay as it is."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "kept").write_text("old")
    before = (folder.stat().st_mode, (folder / "kept").stat().st_ctime_ns)
    yield folder
    assert os.listdir(folder) == ["kept"] and (folder / "kept").read_text() == "old"
    assert (folder.stat().st_mode, (folder / "kept").stat().st_ctime_ns) == before
    assert set(os.listdir(tmp_path)) == {"outside", "target"}


@pytest.mark.parametrize(
    "members",
    [
        lambda outside: [file("../outside/kept")],
        lambda outside: [file(f"{outside}/kept")],
        lambda outside: [("way", tarfile.SYMTYPE, str(outside)), file("way/kept")],
        lambda outside: [("way", tarfile.SYMTYPE, ".."), file("way/outside/deep/new")],
        lambda outside: [("way", tarfile.SYMTYPE, str(outside)), ("way", tarfile.DIRTYPE, "")],
        lambda outside: [("twin", tarfile.LNKTYPE, "../outside/kept")],
        lambda outside: [("way", tarfile.SYMTYPE, str(outside)), ("twin", tarfile.LNKTYPE, "way/kept")],
    ],
)
def test_no_path_leads_out(tmp_path, outside, members):
    with pytest.raises(OSError):
        tar.unpack(archive(*members(outside)), str(tmp_path / "target"))


def test_a_link_is_replaced_and_not_written_through(tmp_path, outside):
    members = ("name", tarfile.SYMTYPE, f"{outside}/kept"), file("name"), ("null", tarfile.CHRTYPE, "")
    tar.unpack(archive(*members), str(target := tmp_path / "target"))
    assert os.listdir(target) == ["name"] and (target / "name").read_text() == "new"
    assert (target / "name").lstat().st_mode == 0o100755


def test_an_archive_that_is_cut_short_leaves_the_old_file(tmp_path):
    (tmp_path / "name").write_text("old")
    with pytest.raises(tar.BadArchive):
        tar.unpack(io.BytesIO(archive(file("name")).getvalue()[:513]), str(tmp_path))
    assert os.listdir(tmp_path) == ["name"] and (tmp_path / "name").read_text() == "old"


@pytest.mark.parametrize("rest", [b"", b"half a header", b"x" * 512 + bytes(1024)])
def test_damage_between_two_files_is_not_taken_for_the_end(tmp_path, rest):
    with pytest.raises(tar.BadArchive):
        tar.unpack(io.BytesIO(archive(file("a"), file("b")).getvalue()[:1024] + rest), str(tmp_path))


def test_a_new_target_gets_the_folders_mode_and_an_old_one_keeps_its_own(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "old").mkdir()
    (tmp_path / "old").chmod(0o751)
    for target, mode in (("new", 0o40700), ("old", 0o40751)):
        tar.unpack(io.BytesIO(b"".join(tar.pack(str(tmp_path / "private")))), str(tmp_path / target))
        assert (tmp_path / target).stat().st_mode == mode
