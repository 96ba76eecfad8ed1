"""Showing a model a bounded part of a file, of whatever size and kind."""

import codecs
import re
from collections.abc import AsyncIterator

from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError

from ..commands import joined

MAX_PAGE = 32 << 10
MAX_IMAGE = 3 << 20
MAX_EDITED = 16 << 20
IMAGES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"(?s)RIFF....WEBP",
}

Parts = AsyncIterator[bytes]


async def show(parts: Parts, start_line: int, max_lines: int) -> str | Image:
    start = await _fill(parts, b"", MAX_PAGE)
    if not start:
        return "[The file is empty.]"
    for kind, signature in IMAGES.items():
        if re.match(signature, start):
            return Image(data=await whole(parts, MAX_IMAGE, start), format=kind)
    if b"\0" in start[:MAX_PAGE]:
        raise ToolError("The file is neither text nor an image. Examine it with bash.")
    data = await _fill(parts, await _skip(parts, start, start_line - 1), MAX_PAGE)
    if not data:
        raise ToolError(f"The file ends before line {start_line}.")
    return _page(data, start_line, max_lines)


async def whole(parts: Parts, limit: int, start: bytes = b"") -> bytes:
    data = await _fill(parts, start, limit)
    check_size(len(data), limit)
    return data


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ToolError(f"This tool takes such a file only up to {limit >> 20} MiB. Work on it with bash.")


async def _fill(parts: Parts, start: bytes, size: int) -> bytes:
    """More than `size` bytes, unless the file ends first."""
    data = bytearray(start)
    while len(data) <= size and (part := await anext(parts, b"")):
        data += part
    return bytes(data)


async def _skip(parts: Parts, data: bytes, lines: int) -> bytes:
    """What is at hand after that many lines."""
    while (count := data.count(b"\n")) < lines:
        lines -= count
        if not (data := await anext(parts, b"")):
            return b""
    return data.split(b"\n", lines)[-1]


def _page(data: bytes, start_line: int, max_lines: int) -> str:
    *lines, rest = data[:MAX_PAGE].split(b"\n", min(max_lines, MAX_PAGE))
    if len(data) <= MAX_PAGE and not (rest and len(lines) == max_lines):
        return data.decode(errors="replace")
    following = start_line + max(len(lines), 1)
    if not lines:
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(rest)  # without half a character
        return joined(text, f"[This line is cut at {MAX_PAGE} bytes. The next is start_line={following}.]")
    text = b"\n".join(lines).decode(errors="replace")
    return f"{text}\n[The file goes on at start_line={following}.]"
