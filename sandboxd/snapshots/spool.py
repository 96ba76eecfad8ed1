"""Messages held on the daemon's disk, in a file that has no name and so cannot be left behind."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..errors import DiskFullError
from .space import check_room


class Spool:
    """Buffers messages in a temporary file, which has no name and so cannot be left behind by a crash."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lengths: list[int] = []

    def add(self, message: bytes) -> None:
        check_room(self._folder, len(message))
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            raise DiskFullError("disk_full", f"Cannot write to {self._folder}: {error.strerror}.") from error
        self._lengths.append(len(message))

    def __iter__(self) -> Iterator[bytes]:
        if self._file:
            self._file.seek(0)
            yield from map(self._file.read, self._lengths)

    def close(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
