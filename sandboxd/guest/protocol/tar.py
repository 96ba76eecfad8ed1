"""Packs a folder into a tar stream, and unpacks one. Both the guest and the client use this.

Unpacking works by directory descriptor and follows no link, so nothing can land outside the target.
"""

import errno
import itertools
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Self

from .dirfd import Cursor, temporary_name
from .layout import UNSAVED

BLOCK = 512 << 10
TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


class BadArchive(OSError):
    def __init__(self, reason: str) -> None:
        super().__init__(errno.EBADMSG, reason)


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Raise on a missing or damaged header, which tarfile would take for the archive's end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from error


def total_size(folder: str) -> int:
    """Return the total size of the folder's files, and raise if any is unreadable.

    Call this before `pack`, which cannot report the cause of a failure once its stream has begun.
    """
    size = 0
    with closing(Cursor(folder)) as cursor:
        for path, parent, name, status in _walk(cursor, folder):
            if stat.S_ISREG(status.st_mode):
                if not os.access(name, os.R_OK, dir_fd=parent):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder + path)
                size += status.st_size
    return size


def pack(folder: str) -> Iterator[bytes]:
    """Yield the folder as a tar archive, in blocks."""
    buffer = bytearray()
    for piece in _encode_members(folder):
        buffer += piece
        if len(buffer) >= BLOCK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def unpack(source: IO[bytes], folder: str, edit: Callable[[tarfile.TarInfo], None] = lambda _: None) -> None:
    """Extract an archive into `folder`, adding to what is there.

    Each file is renamed into place only when it is complete. The archive's owners are ignored.
    `edit` may change each member first.
    """
    is_new = not os.path.lexists(folder)
    os.makedirs(folder, exist_ok=True)
    folders = []
    with closing(Cursor(folder)) as cursor:
        try:
            with tarfile.open(fileobj=source, mode="r|*", bufsize=1 << 16, tarinfo=_Member) as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # or the list grows for ever
                    edit(member)
                    if path := _safe_path(member.name):
                        with _errors_about(folder.rstrip("/") + path):
                            _extract(cursor, folder, path, member, archive)
                        if member.isdir():
                            folders.append((path, member.mode, member.mtime))
                            _make_writable(cursor, path)
                    elif is_new and member.isdir():  # the folder itself, which may be private
                        os.fchmod(cursor.open(""), member.mode & 0o777 | 0o700)
                        folders.append(("", member.mode, member.mtime))
                    elif member.isdir() and _is_read_only_copy(cursor.open(""), member.mode):
                        folders.append(("", member.mode, member.mtime))
                        _make_writable(cursor, "")
        except tarfile.TarError as error:
            raise BadArchive(f"it is not a whole tar archive ({error})") from error
        finally:
            for path, mode, mtime in reversed(folders):  # last, since a folder may be read-only
                with suppress(OSError):  # the folder may have another owner, or be the cause of the error
                    _set_mode_and_mtime(cursor.open(path), mode, mtime)


def _is_read_only_copy(fd: int, mode: int) -> bool:
    """Whether the target is read-only exactly as the archive's root is, as an earlier copy would leave it."""
    return not mode & stat.S_IWUSR and os.fstat(fd).st_mode & 0o777 == mode & 0o777


def _make_writable(cursor: Cursor, path: str) -> None:
    """Let us write into a read-only folder of our own, until `unpack` sets its final mode."""
    with suppress(PermissionError):
        folder = cursor.open(path)
        if (mode := stat.S_IMODE(os.fstat(folder).st_mode)) & 0o700 != 0o700:
            os.fchmod(folder, mode | 0o700)


def _walk(cursor: Cursor, root: str) -> Iterator[tuple[str, int, str, os.stat_result]]:
    """Yield the relative path, parent descriptor, name and status of each entry to pack."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with _errors_about(root + folder):
            names = sorted(os.listdir(cursor.open(folder)))
        for name in names:
            path = f"{folder}/{name}"
            if root.rstrip("/") + path in UNSAVED:
                continue
            with _errors_about(root + path):
                status = os.lstat(name, dir_fd=cursor.open(folder))
            if stat.S_IFMT(status.st_mode) in TYPES:
                yield path, cursor.open(folder), name, status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)


def _encode_members(folder: str) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    with closing(Cursor(folder)) as cursor:
        root = ("/.", cursor.open(""), ".", os.fstat(cursor.open("")))
        for path, parent, name, status in itertools.chain([root], _walk(cursor, folder)):
            member = tarfile.TarInfo(path[1:])
            member.type, member.mode = TYPES[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
            member.uid, member.gid, member.mtime = status.st_uid, status.st_gid, int(status.st_mtime)
            if member.issym():
                member.linkname = os.readlink(name, dir_fd=parent)
            elif member.isreg():
                inode = (status.st_dev, status.st_ino)
                first = first_names.setdefault(inode, member.name) if status.st_nlink > 1 else member.name
                if first == member.name:
                    member.size = status.st_size
                else:
                    member.type, member.linkname = tarfile.LNKTYPE, first
            yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
            if member.size:
                with _errors_about(folder + path):
                    yield from _content(parent, name, member.size)


def _content(parent: int, name: str, size: int) -> Iterator[bytes]:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
        for offset in range(0, size, BLOCK):
            wanted = min(BLOCK, size - offset)
            if len(data := file.read(wanted)) < wanted:
                raise OSError(errno.EAGAIN, "it shrank while it was read")
            yield data
    yield bytes(-size % tarfile.BLOCKSIZE)


def _safe_path(name: str) -> str:
    """Normalise a member's name to "/a/b", and refuse a name that leads out of the target."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise BadArchive(f"the archive has the path {name[:200]!r}, which leads out of the target")
    return "".join(f"/{part}" for part in parts)


def _extract(cursor: Cursor, root: str, path: str, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
    if member.isdir():
        _make_folders(cursor, path)
        return
    folder, _, name = path.rpartition("/")
    parent, temporary = _make_folders(cursor, folder), temporary_name()
    try:
        if member.issym():
            os.symlink(member.linkname, temporary, dir_fd=parent)
        elif member.islnk():
            with closing(Cursor(root)) as other:
                first_parent, first = other.locate(_safe_path(member.linkname))
                os.link(first, temporary, src_dir_fd=first_parent, dst_dir_fd=parent, follow_symlinks=False)
        elif member.isfifo():
            os.mkfifo(temporary, member.mode & 0o777, dir_fd=parent)
        elif content := archive.extractfile(member):
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as file:
                while data := content.read(BLOCK):
                    file.write(data)
                file.flush()
                _set_mode_and_mtime(file.fileno(), member.mode, member.mtime)
        else:
            return  # a device
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=parent)


def _make_folders(cursor: Cursor, path: str) -> int:
    try:
        return cursor.open(path)
    except FileNotFoundError:
        above = ""
        for name in path.split("/")[1:]:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=cursor.open(above))
            above += f"/{name}"
        return cursor.open(path)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            reason = "a file or a symbolic link is in the place of a directory"
            raise OSError(errno.ENOTDIR, reason) from error
        raise


def _set_mode_and_mtime(fd: int, mode: int, mtime: float) -> None:
    os.fchmod(fd, mode & 0o777)
    with suppress(OverflowError, ValueError):
        os.utime(fd, (mtime, mtime))


@contextmanager
def _errors_about(path: str) -> Iterator[None]:
    """Make any OSError in the block name `path` as its file."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename, error.filename2 = path, None
        raise
