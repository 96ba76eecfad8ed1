"""Validates and stores the changes that a guest reports during a capture.

The guest is untrusted. It never supplies a blob's id: the daemon hashes all content itself.
"""

import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from pydantic import Field, StrictInt, TypeAdapter

from ..errors import ServerError, TooLargeError
from ..guest.protocol.changes import CHUNK, MAX_DEPTH, Attributes, unpack
from ..guest.protocol.layout import UNSAVED
from .edit import Edits
from .repository import Repository
from .trees import EXTENT, Entry, Trees, write_content
from .writer import Writer

MAX_CHANGES = 2_000_000
MAX_METADATA = 512 << 20  # bytes of changed paths and their attributes, which stay in memory
MAX_CHUNKS = 4_000_000  # per file: about 1 TB
MAX_XATTRS = 256 << 10  # bytes per file
KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
PATH = re.compile(rf"(/(?!\.\.?(/|\Z))[^/\0]{{1,255}}){{0,{MAX_DEPTH}}}")

_Id = Annotated[StrictInt, Field(ge=0, lt=2**32)]
_Numbers = TypeAdapter(
    tuple[  # mode, uid, gid, mtime_ns, size
        Annotated[StrictInt, Field(ge=0, lt=2**16)],
        _Id,
        _Id,
        Annotated[StrictInt, Field(gt=-(2**93), lt=2**93)],
        Annotated[StrictInt, Field(ge=0, lt=2**63)],
    ]
)


class Intake:
    """Builds a new tree from the tree `base` and the messages of one capture."""

    def __init__(self, repository: Repository, base: str | None) -> None:
        self.writer = Writer(repository, repair=base is None)
        self._trees = Trees(repository)
        self._base = base
        self._edits = Edits()
        self._metadata_bytes = 0
        self._file: tuple[str, Entry] | None = None  # the file whose chunks are arriving
        self._old_file: tuple[int, dict[int, str]] | None = None  # its size and chunks in the base tree
        self._chunks: list[tuple[int, str]] = []
        self._links: dict[str, Entry] = {}

    def take(self, message: bytes) -> None:
        """Validate one message, queue its file data for the store, and remember its other changes."""
        with _blame_guest():
            for record, data in unpack(message):
                if record[0] == "data":
                    self._add_chunk(record[1], len(data), partial(self.writer.add, data))
                    continue
                if record[0] == "same":
                    self._add_unchanged_chunk(record[1])
                    continue
                self._end_file()
                self._metadata_bytes += len(repr(record))
                if record[0] == "gone":
                    self._edits.remove(_checked_path(record[1]))
                elif record[0] == "put":
                    self._put(_checked_path(record[1]), _checked_attributes(Attributes(*record[2:])))
                else:
                    raise ValueError("a record is of an unknown kind")
                if self._edits.count > MAX_CHANGES or self._metadata_bytes > MAX_METADATA:
                    detail = f"{self._edits.count:,} changed paths are too many for a snapshot. Delete some."
                    raise TooLargeError("too_many_files", detail)

    def finish(self) -> tuple[str, Entry]:
        """Write the new tree, wait until it is durable, and return its id and its root."""
        with _blame_guest():
            self._end_file()
            result = self._edits.write(self._trees, self.writer, self._base)
        self.writer.flush()
        return result

    def _put(self, path: str, attrs: Attributes) -> None:
        entry = Entry(path.rpartition("/")[2], *attrs)
        if attrs.link in self._links:
            self._edits.put(path, self._links[attrs.link]._replace(name=entry.name))
        elif entry.is_file:
            self._file = path, entry
        else:
            self._store(path, entry)

    def _add_chunk(self, offset: int, length: int, store: Callable[[], str]) -> None:
        start = self._chunks[-1][0] + CHUNK if self._chunks else 0
        if not self._file or type(offset) is not int or offset % CHUNK:
            raise ValueError("a chunk has no file, or a misaligned offset")
        if not start <= offset < offset + length <= self._file[1].size or len(self._chunks) >= MAX_CHUNKS:
            raise ValueError("a chunk is out of range")
        self._chunks.append((offset, store()))

    def _add_unchanged_chunk(self, offset: int) -> None:
        """Reuse the chunk that the base tree has at this path and offset. We hashed it when we stored it."""
        if not (self._file and self._base):
            raise ValueError("an unchanged chunk has no file, or no base")
        if not self._old_file:
            old: Entry | None = self._trees.root(self._base)
            for name in self._file[0].split("/")[1:]:
                old = self._trees.child(old, name)
            if not (old and old.is_file):
                raise ValueError("an unchanged chunk belongs to a new file")
            self._old_file = old.size, dict(self._trees.chunks(old))
            # The lookup counts against the limit, or a guest could make us repeat it without end.
            self._metadata_bytes += EXTENT.size * len(self._old_file[1])
        size, chunks = self._old_file
        self._add_chunk(offset, min(CHUNK, size - offset), lambda: chunks[offset])

    def _end_file(self) -> None:
        if self._file:
            path, entry = self._file
            self._store(path, entry._replace(content=write_content(self.writer, entry.size, self._chunks)))
            self._file, self._old_file, self._chunks = None, None, []

    def _store(self, path: str, entry: Entry) -> None:
        self._edits.put(path, entry)
        if entry.link:
            self._links[entry.link] = entry


def _checked_path(path: str) -> str:
    if not PATH.fullmatch(path) or not _is_name(path) or not UNSAVED.isdisjoint(_prefixes(path)):
        raise ValueError(f"{path[:200]!r} is not a path that a snapshot can hold")
    return path


def _prefixes(path: str) -> list[str]:
    """Return a path's first one, two and three components. No path in UNSAVED is deeper."""
    names = path.split("/", 4)
    return ["/".join(names[:depth]) for depth in (2, 3, 4)]


def _checked_attributes(attrs: Attributes) -> Attributes:
    _Numbers.validate_python(attrs[:5])
    kind = stat.S_IFMT(attrs.mode)
    if kind not in KINDS or (attrs.size and kind != stat.S_IFREG):
        raise ValueError("an entry has an unknown kind")
    if kind != stat.S_IFLNK and attrs.target is not None:
        raise ValueError("only a symbolic link has a target")
    if kind == stat.S_IFLNK and not (attrs.target and _is_name(attrs.target, 4096)):
        raise ValueError("a symbolic link has an invalid target")
    if attrs.link is not None and (kind == stat.S_IFDIR or not re.fullmatch("[0-9a-f]{24}", attrs.link)):
        raise ValueError("a hard link has an invalid id")
    if attrs.xattrs is not None:
        if any(bytes.fromhex(value).hex() != value for value in attrs.xattrs.values()):
            raise ValueError("an extended attribute is not in plain hex")
        size = sum(len(name) + len(value) // 2 for name, value in attrs.xattrs.items())
        if size > MAX_XATTRS or not all(_is_name(name, 255) for name in attrs.xattrs):
            raise ValueError("extended attributes are out of bounds")
    return attrs


def _is_name(text: str, max_bytes: int = 256 * MAX_DEPTH) -> bool:
    """Return whether `text` is a valid name: not too long, without NUL, and canonically encoded.

    Names are bytes, held here as text with surrogate escapes. Several texts can encode to the same bytes, and
    only the one that those bytes decode to is accepted.
    """
    raw = text.encode(errors="surrogateescape")
    return len(raw) <= max_bytes and b"\0" not in raw and raw.decode(errors="surrogateescape") == text


@contextmanager
def _blame_guest() -> Iterator[None]:
    """Turn any error that malformed input can cause into the error `guest_failed`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        detail = f"The guest sent a snapshot that is not valid: {error!s:.300}"
        raise ServerError("guest_failed", detail) from error
