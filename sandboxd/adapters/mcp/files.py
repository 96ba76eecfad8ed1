"""Reads a bounded part of a file for a model, whatever the file's size and type."""

import codecs
import re
from collections.abc import AsyncIterator

from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError

from ..commands import join_lines

MAX_PAGE = 32 << 10
MAX_IMAGE = 3 << 20
MAX_EDITED = 16 << 20
IMAGE_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"(?s)RIFF....WEBP",
}

Parts = AsyncIterator[bytes]


async def read_for_model(parts: Parts, start_line: int, max_lines: int) -> str | Image:
    """Return an image, or one page of a text file. Refuse any other binary file."""
    prefix = await _read_past(parts, b"", MAX_PAGE)
    if not prefix:
        return "[The file is empty.]"
    for kind, signature in IMAGE_SIGNATURES.items():
        if re.match(signature, prefix):
            return Image(data=await read_all(parts, MAX_IMAGE, prefix), format=kind)
    if b"\0" in prefix[:MAX_PAGE]:
        raise ToolError("The file is neither text nor an image. Examine it with bash.")
    data = await _read_past(parts, await _skip_lines(parts, prefix, start_line - 1), MAX_PAGE)
    if not data:
        raise ToolError(f"The file ends before line {start_line}.")
    return _format_page(data, start_line, max_lines)


async def read_all(parts: Parts, limit: int, prefix: bytes = b"") -> bytes:
    """Return `prefix` and the rest of the file. Refuse a file of more than `limit` bytes."""
    data = await _read_past(parts, prefix, limit)
    check_size(len(data), limit)
    return data


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ToolError(f"This tool takes such a file only up to {limit >> 20} MiB. Work on it with bash.")


async def _read_past(parts: Parts, prefix: bytes, size: int) -> bytes:
    """Extend `prefix` until it has more than `size` bytes, or the file ends."""
    data = bytearray(prefix)
    while len(data) <= size and (part := await anext(parts, b"")):
        data += part
    return bytes(data)


async def _skip_lines(parts: Parts, data: bytes, lines: int) -> bytes:
    """Skip this many lines, starting in `data`, and return the bytes already read beyond them."""
    while (count := data.count(b"\n")) < lines:
        lines -= count
        if not (data := await anext(parts, b"")):
            return b""
    return data.split(b"\n", lines)[-1]


def _format_page(data: bytes, start_line: int, max_lines: int) -> str:
    """Return up to `max_lines` lines and MAX_PAGE bytes as text, with a note on where the file continues."""
    *lines, rest = data[:MAX_PAGE].split(b"\n", min(max_lines, MAX_PAGE))
    if len(data) <= MAX_PAGE and not (rest and len(lines) == max_lines):
        return data.decode(errors="replace")
    next_line = start_line + max(len(lines), 1)
    if not lines:
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(rest)  # without half a character
        note = f"[This line is cut at {MAX_PAGE} bytes. The next is start_line={next_line}.]"
        return join_lines(text, note)
    text = b"\n".join(lines).decode(errors="replace")
    return f"{text}\n[The file goes on at start_line={next_line}.]"
