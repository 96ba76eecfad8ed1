"""The output of a command, terminal or service, which readers can stream from any offset.

The log never waits for a reader. A reader that falls behind skips the output that was dropped.
"""

import asyncio
from collections.abc import Iterator

from ..protocol.output import PIECE, Output
from ..protocol.wire import Channel


class OutputLog:
    def __init__(self, *outputs: Output) -> None:
        self.outputs = outputs
        self.ended = asyncio.Event()
        self.readers: dict[Channel, list[int]] = {}  # each reader's offset in each stream
        self._changed = asyncio.Event()

    def add(self, stream: int, data: bytes) -> None:
        self.outputs[stream].add(self.outputs[stream].total, data)
        self.notify()

    def end(self) -> None:
        self.ended.set()
        self.notify()

    def notify(self, _: object = None) -> None:
        """Wake the tasks in `wait_for_change`. This also serves as a future's done callback."""
        self._changed.set()
        self._changed.clear()

    async def wait_for_change(self) -> None:
        await self._changed.wait()

    def messages(self, since: list[int]) -> Iterator[bytes]:
        """Yield the stored output after the offsets `since` as messages, advancing `since` in place."""
        for stream, output in enumerate(self.outputs):
            for offset, data in output.pieces(since[stream]):
                yield PIECE.pack(stream, offset) + data
                since[stream] = offset + len(data)

    async def send(self, channel: Channel, since: list[int], *, follow: bool = False) -> None:
        """Send the stored output after `since`. With `follow`, go on until the log ends."""
        self.readers[channel] = since
        try:
            while True:
                last = not follow or self.ended.is_set()
                for message in self.messages(since):
                    await channel.send(message)
                if last:
                    return
                self.notify()
                while not self.ended.is_set() and not self._has_more(since):
                    await self.wait_for_change()
        finally:
            del self.readers[channel]
            self.notify()

    def _has_more(self, since: list[int]) -> bool:
        return any(output.total > since[stream] for stream, output in enumerate(self.outputs))
