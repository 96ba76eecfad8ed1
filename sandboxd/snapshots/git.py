"""Reads from git's index which folders a repository tracks."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from .contents import file_bytes
from .trees import Entry, Trees

MAX_INDEX = 16 << 20
HEADER = struct.Struct("!4sII")  # signature, version and the number of entries
FLAGS_AT = 60  # in an entry, with SHA-1 ids
EXTENDED = 0x40  # in the first byte of the flags: two more bytes follow them


def tracked_folders(trees: Trees, index: Entry) -> set[str]:
    """Return the names of the top folders that have tracked files. An unreadable index gives fewer."""
    found = set()
    if index.size <= MAX_INDEX:
        with suppress(ValueError, IndexError, struct.error):
            for path in _paths(b"".join(file_bytes(trees, index))):
                found.add(os.fsdecode(path.partition(b"/")[0]) if b"/" in path else "")
    return found - {"", ".", ".."}


def _paths(data: bytes) -> Iterator[bytes]:
    _, version, count = HEADER.unpack_from(data)
    position, path = HEADER.size, b""
    for _ in range(count):
        start = position + FLAGS_AT + (4 if data[position + FLAGS_AT] & EXTENDED else 2)
        if version < 4:
            path = data[start : (end := data.index(0, start))]
            position += (end - position + 8) // 8 * 8
        else:  # a number says how much to cut from the previous path, and the new ending follows
            cut = data[start] & 0x7F
            while data[start] & 0x80 and cut < len(path):
                start += 1
                cut = (cut + 1) << 7 | data[start] & 0x7F
            position = data.index(0, start + 1) + 1
            path = (path[: len(path) - cut] + data[start + 1 : position - 1])[:4096]
        yield path
