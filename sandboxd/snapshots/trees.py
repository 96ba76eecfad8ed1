"""Reads and writes trees: directories are stored as content-addressed nodes, and files as chunks."""

import json
import stat
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from ..guest.protocol.changes import CHUNK, Attributes
from .repository import Repository
from .writer import Writer

EXTENT = struct.Struct("!Q32s")  # a chunk's offset in its file, and its SHA-256
SPLIT_ABOVE = 128  # a directory with more entries is split into pages, so that one edit rewrites one page
PAGE_AVERAGE = 64
PAGE_LIMIT = 512
MAX_PAGES_AT_ONCE = 64
CACHED_ENTRIES = 50_000


class Entry(NamedTuple):
    """One file, directory, symbolic link or FIFO in a directory. docs/format.md describes the fields."""

    name: str
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int  # for a directory, the total size of all files below it
    content: str | None  # a directory's node, a symbolic link's target, or a file's chunk or extents
    link: str | None  # the same for all names of one hard-linked file
    xattrs: dict[str, str] | None

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def attributes(self) -> Attributes:
        target = self.content if stat.S_ISLNK(self.mode) else None
        size = self.size if self.is_file else 0
        return Attributes(self.mode, self.uid, self.gid, self.mtime_ns, size, target, self.link, self.xattrs)


def write_directory(writer: Writer, entries: Iterable[Entry]) -> str:
    """Store a directory that has these entries, and return the id of its node.

    A large directory is split into pages. The hash of a name decides whether a page ends there, so adding an
    entry does not move the bounds of other pages.
    """
    ordered = sorted(entries, key=lambda entry: entry.name)
    if len(ordered) <= SPLIT_ABOVE:
        return writer.add(_encode({"entries": ordered}))
    pages: list[list[Entry]] = [[]]
    for entry in ordered:
        pages[-1].append(entry)
        name_hash = zlib.crc32(entry.name.encode(errors="surrogateescape"))
        if name_hash % PAGE_AVERAGE == 0 or len(pages[-1]) > PAGE_LIMIT:
            pages.append([])
    return writer.add(_encode({"pages": [writer.add(_encode({"entries": page})) for page in pages if page]}))


def write_content(writer: Writer, size: int, chunks: list[tuple[int, str]]) -> str | None:
    """Return the `content` of a file's entry, given the offset and id of each of its chunks.

    That is None for a file with no data, the only chunk of a small file, or else a new blob of extents.
    """
    if not chunks:
        return None
    if size <= CHUNK:
        return chunks[0][1]
    return writer.add(b"".join(EXTENT.pack(offset, bytes.fromhex(chunk)) for offset, chunk in chunks))


class Trees:
    """Reads trees from a repository, and caches their nodes. Not thread-safe: use one for each operation."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._nodes: dict[str, dict[str, Any]] = {}
        self._cached = 0

    def root(self, tree: str) -> Entry:
        """Return a tree's root directory. A tree's id names a node whose only entry is that directory."""
        return self.entries(tree)[""]

    def children(self, entry: Entry | None) -> dict[str, Entry]:
        """Return a directory's entries in order of name, or no entries if `entry` is not a directory."""
        return self.entries(entry.content) if entry and entry.is_dir and entry.content else {}

    def child(self, entry: Entry | None, name: str) -> Entry | None:
        """Look up one name in a directory, reading only a few of its pages."""
        found = next(self.iter_children(entry, name), None)
        return found if found and found.name == name else None

    def iter_children(
        self, entry: Entry | None, first: str = "", but: Container[str] = ()
    ) -> Iterator[Entry]:
        """Yield a directory's entries in order, from the name `first` on. The pages in `but` are left out.

        Pages are read only as they are reached.
        """
        pages = self.pages(entry)
        if first and len(pages) > 1:
            start = bisect_right(pages, first, lo=1, key=lambda page: self._rows(page)[0][0]) - 1
            pages = pages[start:]
        pages, start = [page for page in pages if page not in but] if but else pages, 0
        while batch := pages[start : 4 * start + 1][:MAX_PAGES_AT_ONCE]:
            start += len(batch)
            for page in self.nodes(batch).values():
                rows = page["entries"]
                yield from map(Entry._make, islice(rows, bisect_left(rows, first, key=itemgetter(0)), None))

    def pages(self, entry: Entry | None) -> list[str]:
        """Return the ids of the nodes that hold a directory's entries. A small directory is its only page."""
        if not (entry and entry.is_dir and entry.content):
            return []
        return self.nodes([entry.content])[entry.content].get("pages") or [entry.content]

    def entries(self, node_id: str) -> dict[str, Entry]:
        """Return the entries of a directory node by name, reading all of its pages."""
        node = self.nodes([node_id])[node_id]
        pages = self.nodes(node["pages"]).values() if "pages" in node else [node]
        return {row[0]: Entry(*row) for page in pages for row in page["entries"]}

    def chunks(self, file: Entry) -> list[tuple[int, str]]:
        """Return the offset and id of each of a file's chunks. A range that no chunk covers is a hole."""
        if not file.content:
            return []
        if file.size <= CHUNK:
            return [(0, file.content)]
        extents = self.repository.read_one(file.content)
        return [(offset, digest.hex()) for offset, digest in EXTENT.iter_unpack(extents)]

    def prefetch(self, entries: Iterable[Entry | None]) -> None:
        """Load several directories into the cache with one read, because they will be needed soon."""
        self.nodes([entry.content for entry in entries if entry and entry.is_dir and entry.content][:1000])

    def prefetch_below(self, entries: Iterable[Entry | None]) -> None:
        """Load directories with all below them, one read for each level, up to half of the cache."""
        level = [entry.content for entry in entries if entry and entry.is_dir and entry.content]
        loaded = 0
        while loaded < CACHED_ENTRIES // 2 and (
            level := [id for id in level if id not in self._nodes][:1000]
        ):
            nodes = self.nodes(level).values()
            rows = [row for node in nodes for row in node.get("entries", ())]
            loaded += len(rows)
            level = [page for node in nodes for page in node.get("pages", ())]
            level += [row[6] for row in rows if stat.S_ISDIR(row[1])]

    def nodes(self, node_ids: list[str]) -> dict[str, dict[str, Any]]:
        """Return the parsed nodes by id. Those that are not in the cache are fetched with one read."""
        if self._cached > CACHED_ENTRIES:
            self._nodes, self._cached = {}, 0
        missing = [node_id for node_id in node_ids if node_id not in self._nodes]
        for node_id, data in self.repository.read(missing).items() if missing else ():
            self._nodes[node_id] = node = json.loads(data)
            self._cached += 1 + len(node.get("entries") or node.get("pages") or ())
        return {node_id: self._nodes[node_id] for node_id in node_ids}

    def _rows(self, page: str) -> list[list[Any]]:
        rows: list[list[Any]] = self.nodes([page])[page]["entries"]
        return rows


def _encode(node: object) -> bytes:
    return json.dumps(node, separators=(",", ":"), sort_keys=True).encode()
