"""Walks the filesystem, and lists the paths that differ from a stat cache."""

import errno
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from ..protocol.changes import MAX_DEPTH
from ..protocol.dirfd import Cursor
from ..protocol.layout import UPLOAD_PREFIX
from ..protocol.wire import Refusal
from ..state import trust
from ..system.mounts import Layers, hides_links, unsaved
from .stat_cache import (
    AFTER_CTIME,
    AS_IN_IMAGE,
    INODE,
    SIGNATURE,
    Directory,
    MemoryBudget,
    StatCache,
    has_link,
    signature,
    untrusted,
)
from .watches import Suspects, Watches

SAVED_TYPES = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # a running process changed the path during the scan
TEMPORARY_NAME = re.compile(re.escape(UPLOAD_PREFIX) + "[0-9a-f]{16}")
SECOND = 10**9

HardLinks = list[tuple[str, str, bytes]]  # the folder, name and signature of each name of one file


class Conditions(NamedTuple):
    """What a walk must know of the sandbox to tell if an entry's signature can be trusted."""

    began: int
    """The filesystem's time before the walk."""
    quiet: bool
    """Whether nothing else runs."""
    mapped: set[str]
    """The files that must be read whatever their signature."""
    mapped_inodes: set[int]


class Route:
    """The parts of the filesystem that a walk visits, if it relies on watches."""

    def __init__(self, suspects: Suspects, more_paths: Iterable[str], inodes: Collection[bytes] = ()) -> None:
        self.dirty, self.unwatched = suspects.folders.copy(), suspects.skipped
        self.inodes = inodes
        """The hard-linked files of which the route has every name."""
        self.names: dict[str, set[str]] = {folder: set() for folder in self.dirty}
        """The directories to enter, each with the names to look at even if it is not dirty."""
        for path in (*self.dirty, *self.unwatched, *suspects.entries, *more_paths):
            while path:
                path, _, name = path.rpartition("/")
                if name in (names := self.names.setdefault(path, set())):
                    break
                names.add(name)


class _Visit(NamedTuple):
    folder: str
    signature: bytes
    """As the visit of its parent saw it. Empty for the root."""
    same: bool
    """Whether the directory's signature is unchanged, so that it has the same names."""
    watched: bool
    """Whether the directory's watch, and those below it, were set for the directories at these paths."""


class Walk:
    """One walk, which fills `changed`, `gone` and the new `cache`.

    With a `route`, it visits only that. With `watches`, it renews them, and takes two shortcuts: a directory
    with an unchanged signature is not listed again, and a directory that is still the image's is not entered.
    `suspects` gets the places that the next walk must visit.
    """

    def __init__(
        self,
        old: StatCache,
        conditions: Conditions,
        watches: Watches | None,
        suspects: Suspects,
        route: Route | None,
    ) -> None:
        self.cache = old.copy()
        self.changed: dict[str, str | None] = {"": None}
        """The paths to read, each with its hard link id."""
        self.gone: list[str] = []
        self.bundles = trust.system_bundles()
        """All names of the bundles of certificates to which the guest adds its own."""
        self.visited = 0
        self.current_path = ""
        self._old, self._conditions = old, conditions
        self._watches, self._suspects, self._route = watches, suspects, route
        self._budget, self._layers = MemoryBudget(), Layers()
        self._to_visit = [_Visit("", b"", same=False, watched=bool(route))]
        self._linked: defaultdict[bytes, HardLinks] = defaultdict(list)
        self._inodes: set[bytes] = set()  # of files that changed or went, and may have other names

    def run(self, cursor: Cursor) -> None:
        while self._to_visit:
            self._visit(cursor, self._to_visit.pop())
        while self._linked:
            self._compare_hard_links(self._linked.popitem()[1])

    def missed_names(self) -> tuple[set[str], set[bytes]]:
        """Return the other names of the hard-linked files that changed, and the inodes of those files.

        A change through one name raises no event for the others, so a route may leave them out.
        """
        if not self._route or not (inodes := self._inodes.difference(self._route.inodes)):
            return set(), set()
        return set(self.cache.find(inodes)) - self.changed.keys(), inodes

    def _visit(self, cursor: Cursor, visit: _Visit) -> None:
        """Compare the entries of one directory. This loop takes most of a full scan's time."""
        folder = self.current_path = visit.folder
        old, checksums = self._old.read(folder)
        fd, found, names = self._open(cursor, visit, old)
        self.visited += len(found)
        pack, lstat, is_folder = SIGNATURE.pack, os.lstat, stat.S_ISDIR  # locals, for a hot loop
        any_mapped = bool(self._conditions.mapped)
        for name in found:
            try:
                status = lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            current = pack(status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino)
            before = old.get(name, b"")
            if is_folder(status.st_mode):
                names[name] = self._compare_folder(visit, fd, name, status, before)
            elif before == current and status.st_nlink == 1 and not any_mapped:
                names[name] = current
            elif is_saved_type(status):
                names[name] = self._compare_file(folder, name, status, before)
        if names != old or folder not in self.cache:
            for name in old.keys() - names.keys():
                self.gone.append(f"{folder}/{name}")
                self._note_inodes([old[name], *self.cache.remove_below(f"{folder}/{name}")])
            self.cache.put(folder, Directory(names, {n: checksums[n] for n in checksums if n in names}))

    def _open(
        self, cursor: Cursor, visit: _Visit, old: dict[str, bytes]
    ) -> tuple[int, Collection[str], dict[str, bytes]]:
        """Return a directory's descriptor, the names to look at, and the signatures of its other entries."""
        folder, route = visit.folder, self._route
        if folder.count("/") >= MAX_DEPTH:
            raise Refusal("scan_failed", f"{folder[:200]}... is more than {MAX_DEPTH} directories deep.")
        try:
            fd = cursor.open(folder)
            if folder and signature(os.fstat(fd))[INODE] != visit.signature[INODE]:
                raise FileNotFoundError(errno.ENOENT, "replaced")
            if route and visit.watched and folder not in route.dirty:
                found = route.names.get(folder, set()) & old.keys()
                return fd, found, _without(old, found)
            is_watched = self._watches and self._watches.add(fd, folder)
            has_changed = folder and signature(os.fstat(fd)) != visit.signature  # before it had its watch
            if has_changed or not is_watched:
                self._suspects.folders.add(folder)
            if route or has_changed or not (visit.same and self._watches):
                return fd, self._list(fd, folder), {}
        except OSError as error:
            if error.errno not in VANISHED:
                raise
            self._suspects.folders.add(folder)
            distrust(self.cache, self._suspects, folder)
            return -1, (), {}
        self._spend(folder, old)
        return fd, old, {}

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

    def _compare_folder(
        self, parent: _Visit, fd: int, name: str, status: os.stat_result, old: bytes
    ) -> bytes:
        """Compare a subdirectory's entry, plan a visit if it needs one, and return its new signature."""
        path, route = f"{parent.folder}/{name}", self._route
        if (
            self._watches
            and old == signature(status) + AS_IN_IMAGE
            and self._layers.refresh(fd, path, status)
        ):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=fd)
            if old.startswith(signature(status)):
                self._suspects.skipped.add(path)
                return old
        current = signature(status)
        same = old.startswith(current)
        was_here = old[INODE] == current[INODE] and path in self._old
        watched = bool(route and parent.watched and was_here and path not in route.unwatched)
        if not (route and watched) or path in route.names:
            self._to_visit.append(_Visit(path, current, same, watched))
        if same:
            return old
        if has_link(old):
            self._note_inodes([old])
        return self._note_change(path, current, None)

    def _compare_file(self, folder: str, name: str, status: os.stat_result, old: bytes) -> bytes:
        """Compare an entry that is no directory, and return its new signature.

        Hard links are left for later.
        """
        path, current = f"{folder}/{name}", signature(status)
        if status.st_ino in self._conditions.mapped_inodes:
            self._conditions.mapped.add(path)
        same = old.startswith(current) and path not in self._conditions.mapped
        if same and self._route and current[INODE] not in self._route.inodes:
            return old
        if not same:
            self._note_inodes([old, *self.cache.remove_below(path)] if path in self.cache else [old])
            if status.st_nlink > 1 or hides_links():
                self._inodes.add(current[INODE])
        if status.st_nlink > 1:
            self._linked[status.st_dev.to_bytes(8) + current[AFTER_CTIME]].append((folder, name, current))
            return old
        return old if same and old == current else self._note_change(path, current, None)

    def _compare_hard_links(self, group: HardLinks) -> None:
        """Compare all names of one file.

        Their link id is a hash of the paths and not the inode, so it survives a restore, and changes when any
        name does.
        """
        paths = sorted(f"{folder}/{name}" for folder, name, _ in group)
        link = blake2b(os.fsencode("\0".join(paths)), digest_size=12).hexdigest() if len(paths) > 1 else None
        if not self.bundles.isdisjoint(paths):
            self.bundles.update(paths)
        if is_mapped := not self._conditions.mapped.isdisjoint(paths):
            self._conditions.mapped.update(paths)
        for folder, name, current in group:
            signatures = self.cache.edit(folder).signatures
            if is_mapped or signatures[name] != current + (link or "").encode():
                signatures[name] = self._note_change(f"{folder}/{name}", current, link)

    def _note_change(self, path: str, current: bytes, link: str | None) -> bytes:
        """List an entry as changed, and return the signature to cache.

        The signature is not trusted if the file is mapped, or if it changed so recently that a later write
        could get the same ctime, within one tick of the filesystem's clock.
        """
        self.changed[path], (began, quiet, mapped, _) = link, self._conditions
        ctime, entry = SIGNATURE.unpack(current)[0], current + (link or "").encode()
        margin = 0 if quiet and ctime % SECOND else 2 * SECOND
        if path in mapped or ctime >= began - margin:
            self._suspects.entries.add(path)
            return untrusted(entry)
        return entry

    def _note_inodes(self, signatures: list[bytes]) -> None:
        """Remember the inodes of entries that changed or went, if they may have other names."""
        if self._route:
            hidden = hides_links()
            self._inodes.update(entry[INODE] for entry in signatures if has_link(entry) or (hidden and entry))


def distrust(cache: StatCache, suspects: Suspects, path: str) -> None:
    """Have the next scan read an entry again."""
    folder, _, name = path.rpartition("/")
    if name in (signatures := cache.edit(folder).signatures):
        signatures[name] = untrusted(signatures[name])
        suspects.entries.add(path)


def is_saved_type(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in SAVED_TYPES


def _without(signatures: dict[str, bytes], names: Iterable[str]) -> dict[str, bytes]:
    rest = signatures.copy()
    for name in names:
        del rest[name]
    return rest
