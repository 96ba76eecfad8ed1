"""The framing of the Connect protocol's streams: a byte of flags, four bytes of length, and JSON."""

import struct
from collections.abc import AsyncGenerator, AsyncIterable

from pydantic_core import to_json

from ...errors import InvalidRequestError
from ..bodies import check_size, check_values

MEDIA_TYPE = "application/connect+json"
HEADER = struct.Struct("!BI")
END_OF_STREAM = 2


def frame(message: object, flags: int = 0) -> bytes:
    payload = to_json(message)
    return HEADER.pack(flags, len(payload)) + payload


async def read_frames(parts: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield a request's messages. A message has a JSON body's limits, and its length is checked first."""
    buffer = bytearray()
    async for part in parts:
        buffer += part
        while len(buffer) >= HEADER.size:
            flags, length = HEADER.unpack_from(buffer)
            if flags:
                detail = f"A frame has the flags {flags}. Send uncompressed messages, with the flags 0."
                raise InvalidRequestError("invalid_request", detail)
            check_size(length)
            if len(buffer) < (end := HEADER.size + length):
                break
            message = bytes(buffer[HEADER.size : end])
            del buffer[:end]
            check_values(message)
            yield message
    if buffer:
        raise InvalidRequestError("invalid_request", "The body ends inside a frame.")
