"""Receives an upload in a temporary file beside its target, and puts it in place only when complete."""

import errno
import os
import stat
from contextlib import suppress

from ..protocol.dirfd import temporary_name
from ..protocol.wire import Json
from ..system.concurrency import Workers
from ..system.files import read_xattrs
from ..system.users import User, acting_as
from . import metadata

BLOCK = 512 << 10


class Upload:
    def __init__(self, path: str, user: User) -> None:
        if path.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "a path that ends in / names a directory")
        self._user = user
        self._temporary = temporary_name()
        with acting_as(user):
            self._path = os.path.realpath(path)
            folder, self._name = os.path.split(self._path)
            make_folders(folder, user)
            self._folder = os.open(folder, os.O_PATH)
        try:
            if self._stat_target():  # the user may write the file, though perhaps not its folder
                self._fd = self._create(0o600)
                os.fchown(self._fd, user.uid, user.gid)
            else:
                with acting_as(user):
                    self._fd = self._create(0o644)
                if user.creates_for:
                    os.fchown(self._fd, *user.creates_for)
        except OSError:
            os.close(self._folder)
            raise

    def add(self, data: bytes) -> None:
        _write_all(self._fd, data)

    async def finish(self, mode: int | None, new_metadata: dict[str, str] | None, workers: Workers) -> Json:
        """Put the upload in place. The target is checked again, since it may have been moved or replaced.

        A target that has hard links or is a mount point is overwritten by copying, since a rename would
        separate it from its other names, or fail.
        """
        old = self._stat_target()
        if old and (old.st_nlink > 1 or self._is_mounted(old)):
            with acting_as(self._user):
                fd = os.open(self._name, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._folder)
            try:
                await workers.run(_copy, self._fd, fd)
                return self._set_properties(fd, mode, new_metadata)
            finally:
                os.close(fd)
        if old:
            self._copy_attributes(old)
            result = self._set_properties(self._fd, mode, new_metadata)
            self._rename()
            return result
        result = self._set_properties(self._fd, mode, new_metadata)
        with acting_as(self._user):
            self._rename()
        return result

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._temporary, dir_fd=self._folder)
        os.close(self._fd)
        os.close(self._folder)

    def _create(self, mode: int) -> int:
        return os.open(self._temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=self._folder)

    def _rename(self) -> None:
        os.rename(self._temporary, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def _stat_target(self) -> os.stat_result | None:
        """Return the target's status, or None if it is missing.

        Raises unless the target is a regular file that the user may write.
        """
        name = self._name or "."
        with acting_as(self._user):
            try:
                status = os.lstat(name, dir_fd=self._folder)
                check_regular(status)
                os.close(os.open(name, os.O_WRONLY | os.O_NONBLOCK, dir_fd=self._folder))
            except FileNotFoundError:
                return None
            except OSError as error:
                if error.errno != errno.ETXTBSY:  # a running program can still be replaced
                    raise
        return status

    def _is_mounted(self, old: os.stat_result) -> bool:
        return old.st_dev != os.fstat(self._fd).st_dev

    def _copy_attributes(self, old: os.stat_result) -> None:
        """Copy the old file's owner, mode and attributes.

        As with any write, setuid bits and capabilities are lost.
        """
        os.fchown(self._fd, old.st_uid, old.st_gid)
        os.fchmod(self._fd, old.st_mode & 0o777)
        fd = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._folder)
        try:
            for name, value in (read_xattrs(fd) or {}).items():
                if name != "security.capability":
                    os.setxattr(self._fd, name, bytes.fromhex(value))
        finally:
            os.close(fd)

    def _set_properties(self, fd: int, mode: int | None, new_metadata: dict[str, str] | None) -> Json:
        if new_metadata is not None:
            metadata.replace(fd, new_metadata)
        if mode is not None and mode != stat.S_IMODE(os.fstat(fd).st_mode):
            with acting_as(self._user):
                os.fchmod(fd, mode)
        status = os.fstat(fd)
        return {"path": self._path, "size": status.st_size, "mode": stat.S_IMODE(status.st_mode)}


def make_folders(path: str, user: User) -> None:
    """Create a directory and its missing parents. The caller must be acting as `user`."""
    missing, parent = [], os.path.realpath(path)
    while not os.path.lexists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    os.makedirs(path, exist_ok=True)
    if user.creates_for:
        for folder in missing:
            os.chown(folder, *user.creates_for, follow_symlinks=False)


def check_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kinds = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO"}
        kind = kinds.get(stat.S_IFMT(status.st_mode), "a special file")
        number = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ENXIO
        raise OSError(number, f"it is {kind}, not a regular file")


def _write_all(fd: int, data: bytes) -> None:
    with open(fd, "wb", closefd=False) as file:
        file.write(data)


def _copy(source: int, target: int) -> None:
    offset = 0
    while data := os.pread(source, BLOCK, offset):
        _write_all(target, data)
        offset += len(data)
    os.ftruncate(target, offset)
