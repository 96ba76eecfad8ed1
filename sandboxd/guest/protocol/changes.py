"""How changes to a filesystem cross the link: to the daemon in a capture, and back in a restore.

A message is the length of a JSON list of records, that list, and the bytes of its `data` records.

    ["gone", path]              remove it, with all below
    ["put", path, *attributes]  create or replace it; a directory keeps its children
    ["data", offset, length]    content of the last `put`; what no record covers is a hole
    ["same", offset]            as `data`, with the chunk that the base tree has there (captures only)
    ["meta", path, *attributes] as `put`, keeping the content (restores only)

The root's path is "". Of the files that share a `link`, only the first carries data.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .wire import encode

CHUNK = 256 << 10
MAX_DEPTH = 1000
MESSAGE_SIZE = 768 << 10

Record = tuple[list[Any], bytes]


class Attributes(NamedTuple):
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int
    target: str | None  # of a symbolic link
    link: str | None  # the same for all names of one hard-linked file
    xattrs: dict[str, str] | None  # values in hex


def pack(records: Iterable[Record]) -> Iterator[bytes]:
    """Group records into messages of about MESSAGE_SIZE bytes."""
    encoded: list[bytes] = []
    bodies: list[bytes] = []
    size = 0

    def message() -> bytes:
        record_list = b"[%b]" % b",".join(encoded)
        return b"".join([len(record_list).to_bytes(4), record_list, *bodies])

    for record, data in records:
        encoded.append(encode(record))
        bodies.append(data)
        size += len(encoded[-1]) + len(data)
        if size >= MESSAGE_SIZE:
            yield message()
            encoded, bodies, size = [], [], 0
    if encoded:
        yield message()


def unpack(message: bytes) -> Iterator[Record]:
    """Yield a message's records, each with its data. Raises ValueError if a length is wrong."""
    position = 4 + int.from_bytes(message[:4])
    for record in json.loads(message[4:position]):
        length = record[2] if record[0] == "data" else 0
        if not 0 <= length <= min(CHUNK, len(message) - position):
            raise ValueError("a data record has a wrong length")
        yield record, message[position : position + length]
        position += length
