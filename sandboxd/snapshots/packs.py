"""Packs: many blobs in one object, followed by their table, so the index can be rebuilt from the store.

zstd frame ... | (SHA-256, frame length) ... | count, CRC-32 of the table, magic
"""

import hashlib
import secrets
import struct
import threading
import zlib
from collections.abc import Iterable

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


def _places(pack: str, rows: Iterable[tuple[bytes, int]]) -> list[Place]:
    places, start = [], 0
    for digest, length in rows:
        places.append(Place(digest.hex(), pack, start, length))
        start += length
    return places
