"""The journal of the last day's commands, kept in the sandbox's own files so that no id ever runs twice.

Lines of `id<TAB>json` are appended to small segment files named by their time, so each snapshot stores little
that is new. The last complete line for an id is the one that counts.
"""

import json
import os
import time
from contextlib import suppress

from ..protocol.layout import COMMANDS
from ..protocol.wire import Json

RETENTION_SECONDS = 24 * 3600
SEGMENT_BYTES = 64 << 10
# Root may delete or replace the journal's files. After any other error, an id might run twice.
TAMPERED = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Journal:
    def __init__(self) -> None:
        self._index: dict[str, tuple[str, int]] | None = None  # read lazily, since a restore comes first
        self._segment = ""
        self._fd: int | None = None
        self._size = 0
        self._next_expiry = 0.0

    def ids(self) -> list[str]:
        """List the commands' ids in the order in which they started."""
        return list(self._locations())

    def find(self, command_id: str) -> Json | None:
        if not (location := self._locations().get(command_id)):
            return None
        path, offset = location
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                return dict(json.loads(file.readline().partition(b"\t")[2]))
        except (*TAMPERED, ValueError):
            return None

    def write(self, command_id: str, entry: Json) -> None:
        """Append an entry.

        A failure is ignored, since a full disk must not block the command that clears it.
        """
        line = f"{command_id}\t{json.dumps(entry)}\n".encode()
        try:
            fd = self._open_segment()
            if os.write(fd, line) == len(line):
                self._locations()[command_id] = (self._segment, self._size)
                self._size += len(line)
                return
        except OSError:
            pass
        self._size = SEGMENT_BYTES  # the line may be torn, so the next write starts a new segment

    def _open_segment(self) -> int:
        if self._fd is not None and self._size < SEGMENT_BYTES:
            return self._fd
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
        os.makedirs(COMMANDS, 0o700, exist_ok=True)
        self._expire()
        self._segment, self._size = _next_segment(), 0
        self._fd = os.open(self._segment, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        return self._fd

    def _expire(self) -> None:
        """Delete the segments that are older than a day. This runs at most once an hour."""
        if time.monotonic() < self._next_expiry:
            return
        self._next_expiry = time.monotonic() + 3600
        expired = {path for path in _segments() if os.stat(path).st_mtime < time.time() - RETENTION_SECONDS}
        self._index = {key: at for key, at in self._locations().items() if at[0] not in expired}
        for path in expired:
            os.unlink(path)

    def _locations(self) -> dict[str, tuple[str, int]]:
        """Return the segment and offset of each id's last line."""
        if self._index is None:
            index = {}
            for path in _segments():
                with suppress(*TAMPERED), open(path, "rb") as file:
                    offset = 0
                    for line in file:
                        if line.endswith(b"\n"):
                            index[line.partition(b"\t")[0].decode(errors="replace")] = (path, offset)
                        offset += len(line)
            self._index = index
        return self._index


def _next_segment() -> str:
    """Name a new segment by the time, but after all existing segments even if the clock went back."""
    numbers = [int(name) for name in os.listdir(COMMANDS) if name.isdecimal()]
    return f"{COMMANDS}/{max(time.time_ns(), max(numbers, default=0) + 1)}"


def _segments() -> list[str]:
    try:
        return [f"{COMMANDS}/{name}" for name in sorted(os.listdir(COMMANDS))]
    except TAMPERED:
        return []
