"""Streaming the files out of an upload, which is raw or multipart, and perhaps compressed."""

import asyncio
import itertools
import zlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from ...errors import InvalidRequestError

BLOCK = 512 << 10
PARSED_AT_ONCE = 64 << 10  # some forms take the parser a microsecond for each byte
MAX_OTHER_FIELDS = 100

Content = AsyncIterator[bytes]


async def read_uploads(request: Request) -> AsyncGenerator[tuple[str, Content], None]:
    """Yield each file's name, if it has one, and its content, which must be read before the next file.

    Content that is cut short raises an error, so that no partial file is written.
    """
    encoding, body = request.headers.get("content-encoding", "identity"), request.stream()
    if encoding not in ("identity", "gzip"):
        raise _invalid(f"has the encoding {encoding[:40]!r}. Only gzip is supported")
    parts = _gunzip(body) if encoding == "gzip" else body
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type != b"multipart/form-data":
        yield "", parts
        return
    form = _Form(_in_turns(parts), options.get(b"boundary", b""))
    while (event := await form.next_event()) is not None:
        if isinstance(event, str):
            yield event, form.content()


async def _gunzip(parts: Content) -> AsyncGenerator[bytes, None]:
    inflater = zlib.decompressobj(wbits=31)
    try:
        async for part in parts:
            while data := inflater.decompress(inflater.unconsumed_tail + part, BLOCK):
                part = b""
                yield data
            if inflater.unused_data:
                raise _invalid("has data after its gzip stream")
    except zlib.error as error:
        raise _invalid(f"is not valid gzip: {error}") from error
    if not inflater.eof:
        raise _invalid("ends inside its gzip stream")


async def _in_turns(parts: Content) -> AsyncGenerator[bytes, None]:
    """Cut a body into small parts, and let other requests run between them."""
    async for part in parts:
        for start in range(0, len(part), PARSED_AT_ONCE):
            yield part[start : start + PARSED_AT_ONCE]
            await asyncio.sleep(0)


class _Form:
    """A multipart body as events: a file's name, then its bytes, and False at the end of each part."""

    def __init__(self, parts: Content, boundary: bytes) -> None:
        self._parts, self._is_complete = parts, False
        self._events: deque[str | bytes | bool] = deque()
        self._header, self._value = bytearray(), bytearray()
        self._file_name: str | None = None
        self._other_fields = itertools.count()
        if not 0 < len(boundary) <= 200:
            raise _invalid("needs a `boundary` of 1 to 200 characters in its Content-Type")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_content,
                "on_part_data": lambda data, start, end: self._events.append(bytes(data[start:end])),
                "on_part_end": lambda: self._events.append(False),
                "on_end": lambda: setattr(self, "_is_complete", True),
            },
        )

    async def next_event(self) -> str | bytes | bool | None:
        while not (self._events or self._is_complete):
            if (part := await anext(self._parts, None)) is None:
                raise _invalid("ends before its last boundary")
            try:
                self._parser.write(part)
            except (FormParserError, UnicodeDecodeError) as error:
                raise _invalid(f"is not a valid multipart form in UTF-8: {error}") from error
        return self._events.popleft() if self._events else None

    async def content(self) -> Content:
        while isinstance(data := await self.next_event(), bytes):
            yield data

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            options = parse_options_header(bytes(self._value))[1]
            if options.get(b"name") == b"file":  # browsers and the SDK send a quote as %22
                self._file_name = options.get(b"filename", b"").decode().replace("%22", '"')
        self._header.clear()
        self._value.clear()

    def _begin_content(self) -> None:
        if self._file_name is not None:
            self._events.append(self._file_name)
        elif next(self._other_fields) >= MAX_OTHER_FIELDS:
            raise _invalid(f"has over {MAX_OTHER_FIELDS} fields that are not named `file`")
        self._file_name = None


def _invalid(fault: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_request", f"The upload {fault}.")
