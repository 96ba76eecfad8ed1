"""Packs and unpacks the tar streams that carry a folder to a sandbox and back."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequestError

if TYPE_CHECKING:
    from .sandbox import Sandbox

LocalPath = str | os.PathLike[str]
OnBytes = Callable[[int, int | None], object] | None
"""A progress callback. It gets the bytes so far, and their total or None."""


def upload(box: "Sandbox", local: LocalPath, path: str, user: str | None, on_progress: OnBytes) -> None:
    from ..guest.protocol import tar  # imported late, so that importing the client loads no guest code

    folder = os.path.abspath(local)
    box.write_archive(path, track_progress(tar.pack(folder), tar.survey(folder), on_progress), user=user)


def download(box: "Sandbox", path: str, local: LocalPath, user: str | None, on_progress: OnBytes) -> None:
    from ..guest.protocol import tar

    with closing(box.stream_archive(path, user=user)) as parts:
        source = io.BufferedReader(_Reader(track_progress(parts, None, on_progress)), tar.BLOCK)
        source.peek(1)  # if the remote folder cannot be read, fail before creating anything locally
        try:
            tar.unpack(source, os.fspath(local))
        except tar.BadArchive as error:
            raise InvalidRequestError(
                "invalid_archive", f"Cannot download {path}: {error.strerror}."
            ) from error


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
