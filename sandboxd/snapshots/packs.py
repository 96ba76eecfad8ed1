"""Builds and parses packs, the store's objects that each hold many compressed blobs.

A pack ends with a table of its blobs, so the database's index can be rebuilt from the store alone:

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

from ..db.index import BlobLocation

ROW = struct.Struct("!32sI")
TRAILER = struct.Struct("!II8s")
MAGIC = b"SBXPACK1"
MAX_BLOB = 256 << 20


class _Codecs(threading.local):
    """A compressor and a decompressor for each thread, because they are not thread-safe."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def blob_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def key(pack: str) -> str:
    """Return the key under which the pack with this id is stored."""
    return f"packs/{pack[:2]}/{pack}"


def is_key(candidate: str) -> bool:
    return re.fullmatch(r"packs/([0-9a-f]{2})/\1[0-9a-f]{30}", candidate) is not None


def frame(data: bytes, location: BlobLocation, start: int = 0) -> bytes:
    """Cut one blob's compressed frame out of `data`, which holds its pack from offset `start` on."""
    return data[location.start - start : location.start - start + location.length]


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def compress_all(blobs: dict[str, bytes]) -> dict[str, bytes]:
    """Compress each blob into a frame.

    One call does all, since waiting for the GIL costs more than a small blob.
    """
    if not any(blobs.values()):  # the library refuses that
        return {blob: compress(data) for blob, data in blobs.items()}
    frames = _codecs.compressor.multi_compress_to_buffer(list(blobs.values()))
    return {blob: frames[number].tobytes() for number, blob in enumerate(blobs)}


def decompress(frame: bytes, expected_id: str) -> bytes | None:
    """Return the blob in a frame, or None if the frame is damaged or the blob has another id."""
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= MAX_BLOB:
            return None
        data = _codecs.decompressor.decompress(frame)
    except zstandard.ZstdError:
        return None
    return data if blob_id(data) == expected_id else None


def build(frames: dict[str, bytes]) -> tuple[bytes, list[BlobLocation]]:
    """Build a pack from compressed frames by blob id. Return its bytes and the location of each blob.

    The pack's id is random. If it were a hash, a capture could write the same pack again while garbage
    collection is deleting it.
    """
    table = b"".join(ROW.pack(bytes.fromhex(blob), len(frame)) for blob, frame in frames.items())
    trailer = TRAILER.pack(len(frames), zlib.crc32(table), MAGIC)
    locations = _locations(secrets.token_hex(16), ROW.iter_unpack(table))
    return b"".join([*frames.values(), table, trailer]), locations


def read_table(pack: str, tail: bytes, size: int) -> list[BlobLocation] | None:
    """Parse the table in `tail`, the last bytes of a pack of `size` bytes.

    Returns None if the table is damaged, or if `tail` does not hold all of it.
    """
    if len(tail) < TRAILER.size:
        return None
    count, checksum, magic = TRAILER.unpack(tail[-TRAILER.size :])
    table = tail[-TRAILER.size - count * ROW.size : -TRAILER.size]
    if magic != MAGIC or len(table) != count * ROW.size or zlib.crc32(table) != checksum:
        return None
    locations = _locations(pack, ROW.iter_unpack(table))
    frame_bytes = sum(location.length for location in locations)
    return locations if frame_bytes + len(table) + TRAILER.size == size else None


def salvage(pack: str, data: bytes) -> list[BlobLocation]:
    """Find the blobs in a pack whose table is damaged.

    This works because a zstd frame marks its own start and end, and a blob's id is the hash of its content.
    """
    locations, end = {}, 0
    while (start := data.find(zstandard.FRAME_HEADER, end)) >= 0:
        stream, digest, end = zstandard.ZstdDecompressor().decompressobj(), hashlib.sha256(), start
        with suppress(zstandard.ZstdError):
            while not stream.eof and (part := data[end : end + 4096]):
                digest.update(stream.decompress(part))
                end += len(part) - len(stream.unused_data)
        if stream.eof:
            locations[digest.hexdigest()] = BlobLocation(digest.hexdigest(), pack, start, end - start)
        else:
            end = start + 1
    return list(locations.values())


def _locations(pack: str, rows: Iterable[tuple[bytes, int]]) -> list[BlobLocation]:
    """Compute where each blob starts from the rows of a pack's table."""
    locations, start = [], 0
    for digest, length in rows:
        locations.append(BlobLocation(digest.hex(), pack, start, length))
        start += length
    return locations
