"""Applies the difference between two trees to the filesystem."""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from ..protocol.changes import Attributes, unpack
from ..protocol.dirfd import Cursor, remove_tree, temporary_name
from ..protocol.layout import ENGINE_MOUNTS
from ..protocol.wire import Refusal
from ..system.files import filesystem_time, read_xattrs
from ..system.mounts import unsaved
from . import stat_cache
from .checksums import Checksums, add_checksum
from .stat_cache import StatCache, signature

BLOCK = 64 << 10


class Restorer:
    """Applies change records to the filesystem.

    `removed` and `cache` describe what it did, and are true provided that nothing else runs meanwhile. If
    memory is short, the cache is given up and `cache_is_complete` becomes false.
    """

    def __init__(self) -> None:
        self.removed: list[str] = []
        self.cache = StatCache()
        self.cache_is_complete = True
        self._budget = stat_cache.MemoryBudget()
        self._cursor = Cursor(readable=False)
        self._file: tuple[int, str, Attributes] | None = None  # open, awaiting its data
        self._written = 0
        self._checksums = Checksums()
        self._folders: list[tuple[str, Attributes]] = []
        self._links: defaultdict[str, list[str]] = defaultdict(list)
        self._current_path = ""
        self._engine_paths = tuple(f"{path}/" for path in ENGINE_MOUNTS & unsaved())

    def apply(self, message: bytes | None) -> None:
        """Apply one message of records. Pass None after the last message, to finish.

        Records under the engine's own mounts are skipped. Snapshots from another engine, or from an earlier
        release, can have such paths.
        """
        try:
            if message is None:
                return self._finish()
            for record, data in unpack(message):
                if record[0] != "data":
                    self._close_file()
                    self._current_path = record[1]
                if f"{self._current_path}/".startswith(self._engine_paths):
                    continue
                if record[0] == "data":
                    self._write(record[1], data)
                elif record[0] == "gone":
                    self._remove(self._current_path)
                elif record[0] == "meta":
                    self._set_existing(self._current_path, Attributes(*record[2:]))
                else:
                    self._put(self._current_path, Attributes(*record[2:]))
        except OSError as error:
            code = "disk_full" if error.errno == errno.ENOSPC else "restore_failed"
            detail = f"Cannot restore {self._current_path[-500:] or '/'}: {error.strerror}."
            raise Refusal(code, detail) from error

    def close(self) -> None:
        self._cursor.close()
        if self._file:
            os.close(self._file[0])

    def _put(self, path: str, entry: Attributes) -> None:
        """Create an entry, replacing what is there, except that a directory keeps its children."""
        try:
            self._create(path, entry)
        except FileExistsError:
            parent, name = self._cursor.locate(path)
            if not (stat.S_ISDIR(entry.mode) and stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)):
                self._remove(path)
                self._create(path, entry)
        if stat.S_ISDIR(entry.mode):
            self._folders.append((path, entry))
        if entry.link:
            self._links[entry.link].append(path)

    def _create(self, path: str, entry: Attributes) -> None:
        parent, name = self._cursor.locate(path)
        if stat.S_ISDIR(entry.mode):
            os.mkdir(name, 0o700, dir_fd=parent)
        elif entry.link and self._links[entry.link]:
            with closing(Cursor()) as other:
                first_parent, first = other.locate(self._links[entry.link][0])
                os.link(first, name, src_dir_fd=first_parent, dst_dir_fd=parent, follow_symlinks=False)
        elif stat.S_ISREG(entry.mode):
            self._file, self._written = (self._open_file(parent, name), path, entry), 0
            self._checksums = {}
        else:
            if entry.target is None:
                os.mkfifo(name, dir_fd=parent)
            else:
                os.symlink(entry.target, name, dir_fd=parent)
            with _explain_chown_error(entry):
                os.chown(name, entry.uid, entry.gid, dir_fd=parent, follow_symlinks=False)
            if entry.target is None:
                os.chmod(name, stat.S_IMODE(entry.mode), dir_fd=parent)
            os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=parent, follow_symlinks=False)
            self._cache_path(path)

    def _open_file(self, parent: int, name: str) -> int:
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)

    def _file_written(self, path: str, entry: Attributes) -> None:
        self._cache_path(path, checksums=self._checksums)

    def _write(self, offset: int, data: bytes) -> None:
        assert self._file
        self._written = offset + len(data)
        add_checksum(self._checksums, self._file[2].size, offset, data)
        while data:
            data = data[os.pwrite(self._file[0], data, self._written - len(data)) :]

    def _close_file(self) -> None:
        if self._file:
            fd, path, entry = self._file
            if self._written != entry.size:
                os.ftruncate(fd, entry.size)
            _set_attributes(fd, entry)
            self._file = None
            os.close(fd)
            self._file_written(path, entry)

    def _set_existing(self, path: str, entry: Attributes) -> None:
        parent, name = self._cursor.locate(path)
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            _replace_attributes(fd, entry)
        finally:
            os.close(fd)
        self._cache_path(path)

    def _remove(self, path: str) -> None:
        try:
            with suppress(FileNotFoundError):
                remove_tree(*self._cursor.locate(path))
        except OSError as error:
            if error.errno != errno.EBUSY:  # an image's VOLUME can only be emptied
                raise
        self.removed.append(path)
        self.cache.remove(path)

    def _finish(self) -> None:
        """Set the folders' attributes, cache the hard links, and wait for the filesystem's clock to tick.

        The wait ensures that no later write gets the same ctime as a restored file.
        """
        self._close_file()
        for path, entry in reversed(self._folders):  # last, since filling a folder changes its mtime
            self._current_path = path
            self._set_existing(path, entry)
        self._folders.clear()
        for link, paths in self._links.items():  # last, since each new name changes the ctime
            for path in paths:
                self._cache_path(path, link)
        ended = filesystem_time()
        while ended and filesystem_time() == ended:
            time.sleep(0.001)

    def _cache_path(self, path: str, link: str | None = None, checksums: Checksums | None = None) -> None:
        """Add the path's present signature to the stat cache."""
        if self.cache_is_complete and not self._budget.allows(1, len(path)):
            self.cache_is_complete = False
            self.cache = StatCache()
        if path and self.cache_is_complete:
            parent, name = self._cursor.locate(path)
            directory = self.cache.edit(path.rpartition("/")[0])
            directory.signatures[name] = signature(os.lstat(name, dir_fd=parent), link)
            if checksums:
                directory.checksums[name] = checksums


class LiveRestorer(Restorer):
    """A restorer for a sandbox in use, which outlives a failure: files appear only when complete.

    With `through_links`, a file that has hard links is overwritten in place, so that all its names change.
    """

    def __init__(self, through_links: bool) -> None:
        super().__init__()
        self._through_links = through_links
        self._temporary: tuple[int, str] | None = None

    def close(self) -> None:
        self._remove_temporary()
        for path, entry in reversed(self._folders):  # after a failure, or root would own the new folders
            with suppress(OSError):
                self._set_existing(path, entry)
        super().close()

    def _open_file(self, parent: int, name: str) -> int:
        self._temporary = os.dup(parent), temporary_name()
        return super()._open_file(*self._temporary)

    def _file_written(self, path: str, entry: Attributes) -> None:
        assert self._temporary
        (parent, temporary), name = self._temporary, path.rpartition("/")[2]
        try:
            if not (self._through_links and _overwrite_linked(parent, temporary, name, entry)):
                os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        except IsADirectoryError:
            self._remove(path)
            os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        self._remove_temporary()

    def _remove_temporary(self) -> None:
        if self._temporary:
            (parent, temporary), self._temporary = self._temporary, None
            with suppress(OSError):
                os.unlink(temporary, dir_fd=parent)
            os.close(parent)


def _overwrite_linked(parent: int, source: str, target: str, entry: Attributes) -> bool:
    """Copy `source` into `target`, keeping its holes, if that has other names. Returns whether it did."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        status = os.lstat(target, dir_fd=parent)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink == 1:
            return False
        fd = os.open(target, os.O_WRONLY | os.O_TRUNC | flags, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ETXTBSY):  # a running program can only be replaced
            return False
        raise
    with open(fd, "wb") as old, open(os.open(source, os.O_RDONLY | flags, dir_fd=parent), "rb") as new:
        while block := new.read(BLOCK):
            if block.strip(b"\0"):
                old.write(block)
            else:
                old.seek(len(block), os.SEEK_CUR)
        old.truncate()
        _replace_attributes(fd, entry)
    return True


def _replace_attributes(fd: int, entry: Attributes) -> None:
    for stale in (read_xattrs(fd) or {}).keys() - (entry.xattrs or {}).keys():
        os.removexattr(fd, stale)
    _set_attributes(fd, entry)


@contextmanager
def _explain_chown_error(entry: Attributes) -> Iterator[None]:
    """Reword chown's EINVAL, which means that a rootless engine cannot map the owner."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL:
            error.strerror = (
                f"its owner, {entry.uid}:{entry.gid}, is outside the range of ids that this engine can use. "
                "Widen the rootless engine's range in /etc/subuid and /etc/subgid, or use a rootful engine"
            )
        raise


def _set_attributes(fd: int, entry: Attributes) -> None:
    """Set the owner first, since chown clears setuid bits and file capabilities, and then the rest."""
    with _explain_chown_error(entry):
        os.fchown(fd, entry.uid, entry.gid)
    os.fchmod(fd, stat.S_IMODE(entry.mode))
    for name, value in (entry.xattrs or {}).items():
        os.setxattr(fd, name, bytes.fromhex(value))
    os.utime(fd, ns=(entry.mtime_ns, entry.mtime_ns))
