"""Packs and unpacks the tar streams that carry a folder to a sandbox and back."""

import io
import os
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import InvalidRequestError

LocalPath = str | os.PathLike[str]
OnBytes = Callable[[int, int | None], object] | None
"""A progress callback. It gets the bytes so far, and their total or None."""


def pack(local: LocalPath, on_progress: OnBytes) -> Iterator[bytes]:
    """Return the parts of a tar of a local folder's content. An unreadable file raises at once."""
    from ..guest.protocol import tar  # imported late, so that importing the client loads no guest code

    folder = os.path.abspath(local)
    return track_progress(tar.pack(folder), tar.total_size(folder), on_progress)


def unpack(parts: Iterator[bytes], path: str, local: LocalPath, on_progress: OnBytes) -> None:
    """Unpack the tar of the sandbox's folder `path` into `local`."""
    from ..guest.protocol import tar

    source = io.BufferedReader(_Reader(track_progress(parts, None, on_progress)), tar.BLOCK)
    source.peek(1)  # if the sandbox's folder cannot be read, fail before creating anything locally
    try:
        tar.unpack(source, os.fspath(local))
    except tar.BadArchive as error:
        raise InvalidRequestError("invalid_archive", f"Cannot download {path}: {error.strerror}.") from error


def track_progress(parts: Iterator[bytes], total: int | None, on_progress: OnBytes) -> Iterator[bytes]:
    """Yield `parts`, and report the bytes so far to `on_progress` after each."""
    done = 0
    for part in parts:
        yield part
        done += len(part)
        if on_progress:
            on_progress(done if total is None else min(done, total), total)


class _Reader(io.RawIOBase):
    """Presents an iterator of bytes as a readable file."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._rest = parts, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
