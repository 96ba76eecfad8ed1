"""Scans the filesystem for what differs from a stat cache, and reads those entries."""

import errno
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from hashlib import blake2b
from itertools import islice

from ..protocol.changes import CHUNK, MAX_DEPTH, Attributes, Record
from ..protocol.dirfd import Cursor
from ..protocol.layout import UPLOAD_PREFIX
from ..protocol.wire import Refusal
from ..state import trust
from ..system.files import filesystem_time, read_xattrs
from ..system.mounts import Layers, flush, unsaved
from . import stat_cache
from .mappings import Mappings
from .stat_cache import AS_IN_IMAGE, SIGNATURE, UNKNOWN, StatCache, signature

SAVED_TYPES = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # a running process changed the path during the scan
TEMPORARY_NAME = re.compile(re.escape(UPLOAD_PREFIX) + "[0-9a-f]{16}")
ZEROS = bytes(CHUNK)
SECOND = 10**9

HardLinks = list[tuple[str, str, os.stat_result]]  # the folder, name and status of each name of one file


class Scan:
    """One scan. `records` yields the changes, after which `cache` is the new stat cache.

    `quiet` promises that nothing else runs meanwhile. `mapped` files are read whatever their signature.
    Unless `thorough`, the scan takes two shortcuts: a directory with an unchanged signature is not listed
    again, and a directory that is still the image's is not entered.
    """

    def __init__(self, old: StatCache, mapped: Mappings, *, quiet: bool, thorough: bool) -> None:
        self._thorough = thorough
        self.cache: StatCache = {}
        self._old = old
        self._budget = stat_cache.MemoryBudget()
        self._quiet = quiet
        self._mapped, self._knows_mappings = mapped
        self._changed: list[tuple[str, str | None]] = [("", None)]
        self._gone: list[str] = []
        self._links_read: set[str] = set()
        self._current_path = ""
        self._bundles = trust.system_bundles()

    def records(self) -> Generator[Record, None, None]:
        """Yield a record for each removed entry, and then the records for each changed entry.

        Changes come in the order of a restore, which can then read packs from front to back.
        """
        self._began = filesystem_time()
        try:
            if not self._knows_mappings:
                self._allow_for_hidden_mappings()
            with closing(Cursor(readable=False)) as cursor:
                self._walk(cursor)
                for path in self._gone:
                    yield ["gone", path], b""
                for path, link in sorted(self._changed, key=lambda change: change[0].replace("/", "\0")):
                    self._current_path = path
                    yield from self._read(cursor, path, link)
        except OSError as error:
            detail = f"Cannot read {self._current_path[-500:] or '/'}: {error.strerror}."
            raise Refusal("scan_failed", detail) from error

    def _allow_for_hidden_mappings(self) -> None:
        """Make sure that writes through mappings which cannot be seen are not missed.

        Such a write sets a file's ctime only if its page was clean, and a flush cleans all pages. Frozen
        processes should not wait for a flush, so in that case the next scan reads each changed file again
        instead.
        """
        if self._quiet:
            self._began = 0
        else:
            flush()

    def _walk(self, cursor: Cursor) -> None:
        """Visit every directory, filling the new cache and the lists of changed and removed paths.

        This loop takes most of a snapshot's time.
        """
        linked: defaultdict[tuple[int, ...], HardLinks] = defaultdict(list)
        folders, layers, skipped = [("", False)], Layers(), set[str]()
        pack, lstat, is_folder = SIGNATURE.pack, os.lstat, stat.S_ISDIR  # locals, for a hot loop
        while folders:
            folder, same = folders.pop()
            self._current_path, old = folder, self._old.get(folder, {})
            names = self.cache[folder] = {}
            fd, found = self._names(cursor, folder, old if same and not self._thorough else None)
            for name in found:
                try:
                    status = lstat(name, dir_fd=fd)
                except FileNotFoundError:
                    continue
                mode = status.st_mode
                current = pack(status.st_ctime_ns, status.st_size, mode, status.st_ino)
                same = old.get(name) == current
                if is_folder(mode):
                    path = f"{folder}/{name}"
                    if old.get(name) == current + AS_IN_IMAGE:
                        can_skip = not self._thorough and layers.refresh(fd, path, status)
                        with suppress(FileNotFoundError):
                            status = lstat(name, dir_fd=fd)
                        if signature(status) == current:
                            names[name] = old[name]
                            if can_skip:
                                skipped.add(path)
                            else:
                                folders.append((path, True))
                            continue
                    folders.append((path, same))
                elif not (same or _is_saved_type(status)):
                    continue
                elif status.st_nlink > 1:
                    names[name] = UNKNOWN
                    linked[status.st_dev, status.st_ino, status.st_size, mode].append((folder, name, status))
                    continue
                if same and not self._mapped:
                    names[name] = current
                else:
                    names[name] = UNKNOWN
                    self._compare(folder, name, status, None)
            self._gone += [f"{folder}/{name}" for name in old.keys() - names.keys()]
        if skipped:
            self._copy_skipped(skipped)
        for group in linked.values():
            self._compare_hard_links(group)

    def _copy_skipped(self, skipped: set[str]) -> None:
        """Copy the old cache's entries for the skipped directories, and for all directories below them."""
        for folder in sorted(self._old):  # parents first
            if folder in skipped or folder.rpartition("/")[0] in skipped:
                skipped.add(folder)
                self.cache[folder] = self._old[folder]

    def _compare_hard_links(self, group: HardLinks) -> None:
        """Compare all names of one file.

        Their link id is a hash of the paths and not the inode, so it survives a restore, and changes when any
        name does.
        """
        paths = sorted(f"{folder}/{name}" for folder, name, _ in group)
        link = blake2b(os.fsencode("\0".join(paths)), digest_size=12).hexdigest() if len(paths) > 1 else None
        if self._mapped.intersection(paths):
            self._mapped.update(paths)
        if self._bundles.intersection(paths):
            self._bundles.update(paths)
        for folder, name, status in group:
            self._compare(folder, name, status, link)

    def _names(
        self, cursor: Cursor, folder: str, known: Collection[str] | None
    ) -> tuple[int, Collection[str]]:
        """Return a directory's descriptor and its names. It is listed only if its names are not `known`."""
        if folder.count("/") >= MAX_DEPTH:
            raise Refusal("scan_failed", f"{folder[:200]}... is more than {MAX_DEPTH} directories deep.")
        try:
            fd = cursor.open(folder)
            if known is None:
                return fd, self._list(fd, folder)
        except OSError as error:
            if error.errno not in VANISHED:
                raise
            return -1, ()
        self._spend(folder, known)
        return fd, known

    def _list(self, parent: int, folder: str) -> list[str]:
        """List the names to save, in batches, since one directory may have more than fit in memory."""
        names: list[str] = []
        left_out, fd = unsaved(), os.open(".", os.O_RDONLY, dir_fd=parent)
        try:
            with os.scandir(fd) as entries:
                while batch := list(islice(entries, 1000)):
                    found = [
                        e.name for e in batch if not (e.is_symlink() and trust.is_added_link(e.name, fd))
                    ]
                    self._spend(folder, found)
                    saved = [name for name in found if f"{folder}/{name}" not in left_out]
                    names += [name for name in saved if not TEMPORARY_NAME.fullmatch(name)]
        finally:
            os.close(fd)
        return names

    def _spend(self, folder: str, names: Collection[str]) -> None:
        self._budget.spend(len(names), len(names) * len(folder) + sum(map(len, names)))

    def _compare(self, folder: str, name: str, status: os.stat_result, link: str | None) -> None:
        """Note the entry if it has changed, and cache its signature if that can be trusted.

        A signature is not cached if the file is mapped, or if it changed so recently that a later write could
        get the same ctime, within one tick of the filesystem's clock.
        """
        current = signature(status, link)
        mapped = bool(self._mapped) and f"{folder}/{name}" in self._mapped
        if mapped or self._old.get(folder, {}).get(name) != current:
            self._changed.append((f"{folder}/{name}", link))
            margin = 0 if self._quiet and status.st_ctime_ns % SECOND else 2 * SECOND
            if mapped or status.st_ctime_ns >= self._began - margin:
                return
        self.cache[folder][name] = current

    def _read(self, cursor: Cursor, path: str, link: str | None) -> Iterator[Record]:
        """Yield the records of one changed entry, or a `gone` record if it has vanished since the walk."""
        fd = target = None
        try:
            parent, name = cursor.locate(path)
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(name, dir_fd=parent)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            if stat.S_ISDIR(status.st_mode) != (path in self.cache) or not _is_saved_type(status):
                raise FileNotFoundError(errno.ENOENT, "replaced")
        except OSError as error:
            if fd is not None:
                os.close(fd)
            if error.errno not in VANISHED:
                raise
            self._forget(path)
            yield ["gone", path], b""
            return
        try:
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            content = _content(fd, status) if fd is not None and size else iter(())
            if path in self._bundles and fd is not None and 0 < size < trust.MAX_STORE:
                size, content = _without_our_authorities(fd)
            xattrs = read_xattrs(fd) if fd is not None else None
            owner = (status.st_mode, status.st_uid, status.st_gid)
            yield ["put", path, *Attributes(*owner, status.st_mtime_ns, size, target, link, xattrs)], b""
            if link not in self._links_read:
                yield from content
            if link:
                self._links_read.add(link)
        finally:
            if fd is not None:
                os.close(fd)

    def _forget(self, path: str) -> None:
        """Remove a path, and all below it, from the new cache."""
        folder, _, name = path.rpartition("/")
        self.cache.get(folder, {}).pop(name, None)
        for child in list(self.cache.get(path, ())):
            self._forget(f"{path}/{child}")


def _is_saved_type(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in SAVED_TYPES


def _without_our_authorities(fd: int) -> tuple[int, Iterator[Record]]:
    """Return the size and the `data` records of a bundle of certificates, without what the guest added."""
    data = trust.without_block(os.pread(fd, trust.MAX_STORE, 0))
    chunks = ((offset, data[offset : offset + CHUNK]) for offset in range(0, len(data), CHUNK))
    return len(data), ((["data", offset, len(chunk)], chunk) for offset, chunk in chunks)


def _content(fd: int, status: os.stat_result) -> Iterator[Record]:
    """Yield a file's `data` records, leaving out holes and chunks of zeros."""
    sparse = status.st_size > CHUNK and status.st_blocks * 512 < status.st_size
    if sparse:
        with suppress(OSError):
            os.fsync(fd)  # the count of blocks can lag behind writes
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
        data = os.pread(fd, max(0, min(CHUNK, status.st_size - offset)), offset)
        if not ZEROS.startswith(data):
            yield ["data", offset, len(data)], data
        offset += CHUNK
