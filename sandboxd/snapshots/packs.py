"""Packs: many blobs in one object, followed by their table, so the index can be rebuilt from the store.

zstd frame ... | (SHA-256, frame length) ... | count, CRC-32 of the table, magic
"""

import hashlib
import re
import secrets
import struct
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress

import zstandard

from ..db.index import Place

ROW = struct.Struct("!32sI")
TRAILER = struct.Struct("!II8s")
MAGIC = b"SBXPACK1"
MAX_BLOB = 256 << 20


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def blob_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def key(pack: str) -> str:
    return f"packs/{pack[:2]}/{pack}"


def is_key(candidate: str) -> bool:
    return re.fullmatch(r"packs/([0-9a-f]{2})/\1[0-9a-f]{30}", candidate) is not None


def frame(data: bytes, place: Place, start: int = 0) -> bytes:
    """`data` is the pack from `start` on."""
    return data[place.start - start : place.start - start + place.length]


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def decompress(frame: bytes, expected_id: str) -> bytes | None:
    """None if the frame is damaged."""
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= MAX_BLOB:
            return None
        data = _codecs.decompressor.decompress(frame)
    except zstandard.ZstdError:
        return None
    return data if blob_id(data) == expected_id else None


def build(frames: dict[str, bytes]) -> tuple[bytes, list[Place]]:
    """Its id is random: were it a hash, a capture could write it again while it is being collected."""
    table = b"".join(ROW.pack(bytes.fromhex(blob), len(frame)) for blob, frame in frames.items())
    trailer = TRAILER.pack(len(frames), zlib.crc32(table), MAGIC)
    return b"".join([*frames.values(), table, trailer]), _places(
        secrets.token_hex(16), ROW.iter_unpack(table)
    )


def read_table(pack: str, tail: bytes, size: int) -> list[Place] | None:
    """`tail` is the end of a pack of `size` bytes. None unless it has all of the table, intact."""
    if len(tail) < TRAILER.size:
        return None
    count, checksum, magic = TRAILER.unpack(tail[-TRAILER.size :])
    table = tail[-TRAILER.size - count * ROW.size : -TRAILER.size]
    if magic != MAGIC or len(table) != count * ROW.size or zlib.crc32(table) != checksum:
        return None
    places = _places(pack, ROW.iter_unpack(table))
    return places if sum(place.length for place in places) + len(table) + TRAILER.size == size else None


def salvage(pack: str, data: bytes) -> list[Place]:
    """Without the table: frames say where they end, and a blob's id is its hash."""
    places, end = {}, 0
    while (start := data.find(zstandard.FRAME_HEADER, end)) >= 0:
        stream, digest, end = zstandard.ZstdDecompressor().decompressobj(), hashlib.sha256(), start
        with suppress(zstandard.ZstdError):
            while not stream.eof and (part := data[end : end + 4096]):
                digest.update(stream.decompress(part))
                end += len(part) - len(stream.unused_data)
        if stream.eof:
            places[digest.hexdigest()] = Place(digest.hexdigest(), pack, start, end - start)
        else:
            end = start + 1
    return list(places.values())


def _places(pack: str, rows: Iterable[tuple[bytes, int]]) -> list[Place]:
    places, start = [], 0
    for digest, length in rows:
        places.append(Place(digest.hex(), pack, start, length))
        start += length
    return places
