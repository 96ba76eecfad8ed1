"""The journal of the last day's commands, kept in the sandbox's own files so that no id ever runs twice.

Lines of `id<TAB>json` are appended to small segment files named by their time, so each snapshot stores little
that is new. The last complete line for an id is the one that counts.

The journal is bounded. The oldest segments first lose their commands' output, and then are deleted.
"""

import json
import os
import time
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import suppress

from ..protocol.layout import COMMANDS
from ..protocol.wire import Json

RETENTION_SECONDS = 24 * 3600
SEGMENT_BYTES = 64 << 10
MAX_WITH_OUTPUT = 16 << 20  # in the newest segments, which have the commands' output
MAX_WITHOUT_OUTPUT = 32 << 20
SHORTENED = ".short"  # the suffix of a segment without output
# Root may delete or replace the journal's files. After any other error, an id might run twice.
TAMPERED = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Journal:
    def __init__(self) -> None:
        self._index: dict[str, tuple[str, int]] | None = None  # read lazily, since a restore comes first
        self._segment = ""
        self._fd: int | None = None
        self._size = 0
        self._next_expiry = 0.0
        self._added = 0  # bytes since the size was last checked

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
        line = _line(command_id, entry)
        try:
            fd = self._open_segment()
            if os.write(fd, line) == len(line):
                self._locations()[command_id] = (self._segment, self._size)
                self._size += len(line)
                self._added += len(line)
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
        if self._added > MAX_WITH_OUTPUT // 16 or time.monotonic() > self._next_expiry:
            self._added, self._next_expiry = 0, time.monotonic() + 3600
            with suppress(*TAMPERED, ValueError):
                self._shrink()
        self._segment, self._size = _next_segment(), 0
        self._fd = os.open(self._segment, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        return self._fd

    def _shrink(self) -> None:
        """Keep the journal within its limits, and delete the segments that are older than a day."""
        sizes = {path: os.stat(path).st_size for path in _segments()}
        short = next((path for path in reversed(sizes) if path.endswith(SHORTENED)), None)
        with_output = [path for path in sizes if not path.endswith(SHORTENED)]
        excess = sum(sizes[path] for path in with_output) - MAX_WITH_OUTPUT
        for path in with_output:
            if excess > 0:
                short = short if short and os.stat(short).st_size < SEGMENT_BYTES else path + SHORTENED
                self._move_without_output(path, short)
                excess -= sizes[path]
        deleted, size = set(), 0
        for path in reversed(_segments()):
            status = os.stat(path)
            size += status.st_size if path.endswith(SHORTENED) else 0
            if size > MAX_WITHOUT_OUTPUT or status.st_mtime < time.time() - RETENTION_SECONDS:
                os.unlink(path)
                deleted.add(path)
        if deleted:
            self._index = {key: at for key, at in self._locations().items() if at[0] not in deleted}

    def _move_without_output(self, path: str, short: str) -> None:
        """Move a segment's commands to the end of the segment `short`.

        Their output then counts as truncated.
        """
        index, status = self._locations(), os.stat(path)
        with open(short, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            moved, data = {}, bytearray(b"\n")  # in case the last line there is torn
            for command_id, offset in _lines(path):
                if index.get(command_id) == (path, offset) and (entry := self.find(command_id)):
                    ends = {
                        stream: at + len(a2b_base64(text)) for stream, at, text in entry.get("output", [])
                    }
                    moved[command_id] = short, file.tell() + len(data)
                    data += _line(command_id, entry | {"output": [(*end, "") for end in ends.items()]})
            file.write(data)
        os.utime(short, ns=(status.st_atime_ns, status.st_mtime_ns))
        index.update(moved)
        os.unlink(path)

    def _locations(self) -> dict[str, tuple[str, int]]:
        """Return the segment and offset of each id's last line."""
        if self._index is None:
            index: dict[str, tuple[str, int]] = {}
            for path in _segments():
                with suppress(*TAMPERED):
                    index |= {command_id: (path, offset) for command_id, offset in _lines(path)}
            self._index = index
        return self._index


def _line(command_id: str, entry: Json) -> bytes:
    return f"{command_id}\t{json.dumps(entry)}\n".encode()


def _lines(path: str) -> Iterator[tuple[str, int]]:
    """Yield the id and the offset of each complete line in a segment."""
    with open(path, "rb") as file:
        offset = 0
        for line in file:
            if line.endswith(b"}\n"):
                yield line.partition(b"\t")[0].decode(errors="replace"), offset
            offset += len(line)


def _next_segment() -> str:
    """Name a new segment by the time, but after all existing segments even if the clock went back."""
    numbers = [int(name) for name in os.listdir(COMMANDS) if name.isdecimal()]
    return f"{COMMANDS}/{max(time.time_ns(), max(numbers, default=0) + 1)}"


def _segments() -> list[str]:
    try:
        return [f"{COMMANDS}/{name}" for name in sorted(os.listdir(COMMANDS))]
    except TAMPERED:
        return []
