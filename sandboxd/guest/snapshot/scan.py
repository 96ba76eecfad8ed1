"""Scans the filesystem for what differs from a stat cache, and reads those entries."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from ..protocol.changes import CHUNK, Attributes, Record
from ..protocol.dirfd import Cursor
from ..protocol.wire import Refusal
from ..state import trust
from ..system.files import filesystem_time, read_xattrs
from ..system.mounts import flush
from .checksums import Checksums, add_checksum
from .stat_cache import StatCache, has_link, signature
from .walk import VANISHED, Conditions, Route, Walk, distrust, is_saved_type
from .watches import Suspects, Watches
from .writers import Writers, find_writers

ZEROS = bytes(CHUNK)


class Scan:
    """One scan. `records` yields the changes, after which `cache` and `suspects` serve the next scan.

    Given the `suspects` of the cache `old`, it looks only there, unless that is unsafe or it is to be `full`.
    Without `watches`, it takes no shortcut at all. `quiet` promises that nothing else runs meanwhile.
    """

    def __init__(
        self,
        old: StatCache,
        suspects: Suspects | None,
        watches: Watches | None,
        *,
        quiet: bool,
        full: bool = False,
    ) -> None:
        self.cache, self.suspects = old, Suspects()
        self.is_full = full
        self.entries_visited = self.bytes_read = 0
        self._old_suspects, self._watches, self._quiet = suspects, watches, quiet
        self._links_read: set[str] = set()
        self._bundles: set[str] = set()

    def records(self) -> Generator[Record, None, None]:
        """Yield a record for each removed entry, and then the records for each changed entry.

        Changes come in the order of a restore, which can then read packs from front to back.
        """
        with closing(Cursor(readable=False)) as cursor:
            walk = self._find_changes(cursor)
            self.cache, self._bundles = walk.cache, walk.bundles
            for path in walk.gone:
                yield ["gone", path], b""
            for path in sorted(walk.changed, key=lambda path: path.replace("/", "\0")):
                try:
                    yield from self._read(cursor, path, walk.changed[path])
                except OSError as error:
                    raise _cannot_read(path, error) from error

    def _find_changes(self, cursor: Cursor) -> Walk:
        """Walk once, and a second time if a hard-linked file changed whose other names were not visited."""
        began, old = filesystem_time(), self._old_suspects
        if self._watches:
            self.suspects = self._watches.begin()
        writers = find_writers()  # after that, so that a file which is opened later raises an event
        conditions = Conditions(
            self._allow_for(writers, began), self._quiet, writers.mapped, writers.mapped_inodes
        )
        self.suspects.is_complete = bool(self._watches) and writers.knows_opened
        if self.is_full or not (old and old.is_complete and self.suspects.is_complete):
            self.is_full, walk = True, self._walk(cursor, conditions, None)
            if old:  # so that what only a full scan finds is found again, if this snapshot fails
                old.entries.update(walk.changed)
            return walk
        written = writers.opened | writers.mapped
        walk = self._walk(cursor, conditions, Route(old, written))
        paths, inodes = walk.missed_names()
        if paths:
            walk = self._walk(cursor, conditions, Route(old, written | paths, inodes))
            if walk.missed_names()[0]:  # a process changed more links meanwhile
                self.suspects.is_complete = False
        return walk

    def _allow_for(self, writers: Writers, began: int) -> int:
        """Make sure that writes through hidden mappings are not missed, and return the walk's start time.

        Such a write sets a file's ctime only if its page was clean, and a flush cleans all pages. Frozen
        processes should not wait for a flush, so in that case the next scan reads each changed file again
        instead.
        """
        if writers.knows_mapped:
            return began
        if self._quiet:
            return 0
        try:
            flush()
        except OSError as error:
            raise _cannot_read(error.filename, error) from error
        return began

    def _walk(self, cursor: Cursor, conditions: Conditions, route: Route | None) -> Walk:
        walk = Walk(self.cache, conditions, self._watches, self.suspects, route)
        try:
            walk.run(cursor)
        except OSError as error:
            raise _cannot_read(walk.current_path, error) from error
        self.entries_visited += walk.visited
        return walk

    def _read(self, cursor: Cursor, path: str, link: str | None) -> Iterator[Record]:
        """Yield the records of one changed entry, or a `gone` record if it has vanished since the walk."""
        folder, _, name = path.rpartition("/")
        if folder not in self.cache:  # the directory has vanished
            return
        signatures, checksums = self.cache.edit(folder)
        if not (opened := self._open(cursor, path)):
            if any(map(has_link, self.cache.remove(path))):  # the next scan could not find the other names
                self.suspects.is_complete = False
            self.suspects.folders.add(folder)
            distrust(self.cache, self.suspects, folder)
            yield ["gone", path], b""
            return
        status, fd, target = opened
        try:
            if path and not signatures[name].startswith(signature(status)):  # not what the walk saw
                distrust(self.cache, self.suspects, path)
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            before, after = checksums.pop(name, {}), Checksums()
            content = self._content(fd, status, before, after) if fd is not None and size else iter(())
            if path in self._bundles and fd is not None and 0 < size < trust.MAX_STORE:
                size, content = _without_our_authorities(fd)
            xattrs = read_xattrs(fd) if fd is not None else None
            owner = (status.st_mode, status.st_uid, status.st_gid)
            yield ["put", path, *Attributes(*owner, status.st_mtime_ns, size, target, link, xattrs)], b""
            if link not in self._links_read:
                yield from content
            if link:
                self._links_read.add(link)
            if after:
                checksums[name] = after
        finally:
            if fd is not None:
                os.close(fd)

    def _open(self, cursor: Cursor, path: str) -> tuple[os.stat_result, int | None, str | None] | None:
        """Return an entry's status, its descriptor and its link's target, or None if it has vanished."""
        try:
            parent, name = cursor.locate(path)
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISDIR(status.st_mode) != (path in self.cache) or not is_saved_type(status):
                return None
            if stat.S_ISLNK(status.st_mode):
                return status, None, os.readlink(name, dir_fd=parent)
            if stat.S_ISFIFO(status.st_mode):
                return status, None, None
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except OSError as error:
            if error.errno not in (*VANISHED, errno.EINVAL, errno.ENXIO):  # or it is of another type now
                raise
            return None
        if not self._quiet and stat.S_IFMT(os.fstat(fd).st_mode) != stat.S_IFMT(status.st_mode):
            os.close(fd)
            return None
        return status, fd, None

    def _content(self, fd: int, status: os.stat_result, old: Checksums, new: Checksums) -> Iterator[Record]:
        """Yield a file's records.

        A chunk whose checksum is in `old` is not sent. `new` gets all checksums.
        """
        for offset, data in _chunks(fd, status):
            self.bytes_read += len(data)
            if ZEROS.startswith(data):
                continue
            add_checksum(new, status.st_size, offset, data)
            if offset in new and new[offset] == old.get(offset):
                yield ["same", offset], b""
            else:
                yield ["data", offset, len(data)], data


def _cannot_read(path: str, error: OSError) -> Refusal:
    return Refusal("scan_failed", f"Cannot read {path[-500:] or '/'}: {error.strerror}.")


def _without_our_authorities(fd: int) -> tuple[int, Iterator[Record]]:
    """Return the size and the `data` records of a bundle of certificates, without what the guest added."""
    data = trust.without_block(os.pread(fd, trust.MAX_STORE, 0))
    chunks = ((offset, data[offset : offset + CHUNK]) for offset in range(0, len(data), CHUNK))
    return len(data), ((["data", offset, len(chunk)], chunk) for offset, chunk in chunks)


def _chunks(fd: int, status: os.stat_result) -> Iterator[tuple[int, bytes]]:
    """Yield a file's chunks with their offsets, leaving out holes where the filesystem reveals them."""
    sparse = status.st_size > CHUNK and status.st_blocks * 512 < status.st_size
    if sparse:
        with suppress(OSError):
            if not status.st_blocks:
                os.fsync(fd)  # the count of blocks can lag behind writes
                os.close(os.dup(fd))  # and FUSE renews it only at a close
            if os.fstat(fd).st_blocks == 0:
                return  # all of it is a hole, which SEEK_DATA would not reveal on FUSE
    offset = 0
    while offset < status.st_size:
        if sparse:
            try:
                offset = os.lseek(fd, offset, os.SEEK_DATA) // CHUNK * CHUNK
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                sparse = False
        yield offset, os.pread(fd, max(0, min(CHUNK, status.st_size - offset)), offset)
        offset += CHUNK
