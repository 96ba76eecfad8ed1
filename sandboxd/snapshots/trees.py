"""Trees: directories as content-addressed nodes, files as chunks."""

import json
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..guest.protocol.changes import CHUNK, Attributes
from .repository import Repository
from .writer import Writer

EXTENT = struct.Struct("!Q32s")
SPLIT_ABOVE = 128  # entries; a larger directory is cut into pages, so that one edit rewrites one page
PAGE_AVERAGE = 64
PAGE_MOST = 512
CACHED_ENTRIES = 50_000


class Entry(NamedTuple):
    name: str
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int  # of a directory: that of all files below it
    content: str | None  # a directory's node, a symbolic link's target, or a file's chunk or extents
    link: str | None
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
    ordered = sorted(entries, key=lambda entry: entry.name)
    if len(ordered) <= SPLIT_ABOVE:
        return writer.add(_encode({"entries": ordered}))
    # Names decide where pages end, so adding an entry moves no other page's bounds.
    pages: list[list[Entry]] = [[]]
    for entry in ordered:
        pages[-1].append(entry)
        if (
            zlib.crc32(entry.name.encode(errors="surrogateescape")) % PAGE_AVERAGE == 0
            or pages[-1][PAGE_MOST:]
        ):
            pages.append([])
    return writer.add(_encode({"pages": [writer.add(_encode({"entries": page})) for page in pages if page]}))


def write_content(writer: Writer, size: int, chunks: list[tuple[int, str]]) -> str | None:
    """The `content` of a file with these chunks at these offsets."""
    if not chunks:
        return None
    if size <= CHUNK:
        return chunks[0][1]
    return writer.add(b"".join(EXTENT.pack(offset, bytes.fromhex(chunk)) for offset, chunk in chunks))


class Trees:
    """A reader with a cache, for one job on one thread at a time."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._nodes: dict[str, dict[str, Any]] = {}
        self._cached = 0

    def root(self, tree: str) -> Entry:
        """A tree's id is that of a node whose one entry is the root directory."""
        return self.entries(tree)[""]

    def children(self, entry: Entry | None) -> dict[str, Entry]:
        """In order of name. Empty for all but a directory."""
        return self.entries(entry.content) if entry and entry.is_dir and entry.content else {}

    def in_order(self, entry: Entry | None) -> Iterator[Entry]:
        """As `children`, but a large directory's pages are read only as they are reached."""
        if not (entry and entry.is_dir and entry.content):
            return
        node = self.nodes([entry.content])[entry.content]
        yield from (Entry(*row) for row in node.get("entries", ()))
        pages, start = node.get("pages", ()), 0
        while some := pages[start : 2 * start + 8]:
            start += len(some)
            yield from (Entry(*row) for page in self.nodes(some).values() for row in page["entries"])

    def entries(self, node_id: str) -> dict[str, Entry]:
        node = self.nodes([node_id])[node_id]
        pages = self.nodes(node["pages"]).values() if "pages" in node else [node]
        return {row[0]: Entry(*row) for page in pages for row in page["entries"]}

    def chunks(self, file: Entry) -> list[tuple[int, str]]:
        """Offsets and ids. What they do not cover is a hole."""
        if not file.content:
            return []
        if file.size <= CHUNK:
            return [(0, file.content)]
        extents = self.repository.read_one(file.content)
        return [(offset, digest.hex()) for offset, digest in EXTENT.iter_unpack(extents)]

    def prefetch(self, entries: Iterable[Entry | None]) -> None:
        """One request for several directories that are about to be read."""
        self.nodes([entry.content for entry in entries if entry and entry.is_dir and entry.content][:1000])

    def nodes(self, node_ids: list[str]) -> dict[str, dict[str, Any]]:
        if self._cached > CACHED_ENTRIES:
            self._nodes, self._cached = {}, 0
        for node_id, data in self.repository.read(set(node_ids) - self._nodes.keys()).items():
            self._nodes[node_id] = node = json.loads(data)
            self._cached += 1 + len(node.get("entries", ()))
        return {node_id: self._nodes[node_id] for node_id in node_ids}


def _encode(node: object) -> bytes:
    return json.dumps(node, separators=(",", ":"), sort_keys=True).encode()
