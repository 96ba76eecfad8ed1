"""A buffer for one output stream. Past its limit it drops the middle, or optionally the start."""

import struct
from collections.abc import Iterator

PIECE = struct.Struct("!BQ")  # stream (0 is stdout, 1 stderr) and offset; the bytes follow
PID = struct.Struct("!I")  # the first message of `exec`. It is 0 if no process could be started


class Output:
    def __init__(self, limit: int, *, keep_start: bool = True) -> None:
        self.limit = limit
        self._head_limit = limit // 2 if keep_start else 0
        self.head = bytearray()
        self.tail = bytearray()
        self.total = 0

    @property
    def omitted(self) -> int:
        return self.total - len(self.head) - len(self.tail)

    def add(self, offset: int, data: bytes) -> None:
        """Append data. An `offset` past the end means that the bytes in between were dropped."""
        if offset > self.total:
            self.tail.clear()
        room = self._head_limit - len(self.head) if offset == len(self.head) else 0
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: max(0, len(self.head) + len(self.tail) - self.limit)]
        self.total = offset + len(data)

    def pieces(self, since: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield the stored output from `since` to the present end, as (offset, bytes).

        It is safe to call `add` during the iteration.
        """
        end = self.total
        while since < end:
            part = self.head if since < len(self.head) else self.tail
            start = 0 if part is self.head else self.total - len(self.tail)
            since = max(since, start)
            data = bytes(part[since - start : since - start + (1 << 20)])
            yield since, data
            since += len(data)

    def cut_to(self, limit: int) -> "Output":
        """Return a copy that holds at most `limit` bytes."""
        shorter = Output(min(limit, self.limit))
        for offset, data in self.pieces():
            shorter.add(offset, data)
        return shorter
