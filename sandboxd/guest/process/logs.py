"""Output that is read from any offset. It waits for no reader: one that falls behind skips ahead."""

import asyncio
from collections.abc import Iterator

from ..protocol.output import PIECE, Output
from ..protocol.wire import Channel


class OutputLog:
    def __init__(self, *outputs: Output) -> None:
        self.outputs = outputs
        self.ended = asyncio.Event()
        self.readers: dict[Channel, list[int]] = {}  # with how far each has got
        self._changed = asyncio.Event()

    def add(self, stream: int, data: bytes) -> None:
        self.outputs[stream].add(self.outputs[stream].total, data)
        self.notify()

    def end(self) -> None:
        self.ended.set()
        self.notify()

    def notify(self, _: object = None) -> None:
        self._changed.set()
        self._changed.clear()

    async def wait_for_change(self) -> None:
        await self._changed.wait()

    def messages(self, since: list[int]) -> Iterator[bytes]:
        """Moves `since` along."""
        for stream, output in enumerate(self.outputs):
            for offset, data in output.pieces(since[stream]):
                yield PIECE.pack(stream, offset) + data
                since[stream] = offset + len(data)

    async def send(self, channel: Channel, since: list[int], *, follow: bool = False) -> None:
        self.readers[channel] = since
        try:
            while True:
                last = not follow or self.ended.is_set()
                for message in self.messages(since):
                    await channel.send(message)
                if last:
                    return
                self.notify()
                while not self.ended.is_set() and all(
                    o.total <= since[n] for n, o in enumerate(self.outputs)
                ):
                    await self.wait_for_change()
        finally:
            del self.readers[channel]
            self.notify()
