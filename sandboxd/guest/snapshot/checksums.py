"""Checksums of a large file's chunks, which tell the guest which chunks it need not send again.

They never leave the container: the daemon hashes all that it stores. Processes may be frozen while a file is
checked, so the checksum is XXH3, which is faster than reading. CRC-32 would not do, because it is the same
for all pages that end with their own CRC-32.
"""

import ctypes

from ..protocol.changes import CHUNK
from ..protocol.layout import PROGRAM, XXHASH

Checksums = dict[int, int]
"""The checksum of each chunk that has data, by its offset in the file."""

_xxh3 = ctypes.CDLL(f"{PROGRAM}/lib/{XXHASH}").XXH3_64bits
_xxh3.argtypes, _xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64


def add_checksum(checksums: Checksums, file_size: int, offset: int, chunk: bytes) -> None:
    """Add a chunk's checksum, unless the file has only one chunk, or this chunk is cut short."""
    if file_size > CHUNK and len(chunk) == min(CHUNK, file_size - offset):
        checksums[offset] = _xxh3(chunk, len(chunk))
