"""The link's protocol, used by both ends: many channels over one byte stream.

A frame is a kind, a channel number, a length and a payload. The daemon opens a channel with a request. Then
each side sends messages, and ends with a result or an error. Every channel has its own flow-control window,
so an unread channel blocks no other.
"""

import asyncio
import json
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

PROTOCOL = 1

OPEN, DATA, END, ERROR, CREDIT, CLOSE = range(6)
HEADER = struct.Struct("!BII")
MAX_REQUEST = 32 << 20
MAX_MESSAGE = 4 << 20
WINDOW = 2 << 20  # unless the request names another
OVERHEAD = 64  # charged per message, so that the window also bounds empty ones
MAX_FAILURES, MAX_FAILURE_LENGTH = 100, 1000  # entries in the guest's log, and characters in each entry
MAX_HELD_EVENTS = 1000  # a guest drops its oldest events beyond this
EVENTS_AT_ONCE = 100

Json = dict[str, Any]
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False)


class Refusal(Exception):
    """An error that crosses the link: the other end could not do what was asked. `code` is stable."""

    def __init__(self, code: str, detail: str, errno: str | None = None) -> None:
        super().__init__(code, detail, errno)
        self.code = code
        self.detail = detail
        self.errno = errno

    def __str__(self) -> str:
        return self.detail


class LinkLost(Exception):
    """The stream ended. The request may or may not have taken effect."""


class Stalled(LinkLost):
    """The other end is connected but makes no progress. A retry would probably stall too."""


def encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode(errors="surrogatepass")


class Channel:
    def __init__(self, peer: "Peer", number: int, window: int) -> None:
        self.peer = peer
        self._window = window
        self.number = number
        self.on_failure: Callable[[], object] | None = None
        self.timeout: float | None = None
        """Seconds to wait for a message or for credit before the channel fails with `Stalled`."""
        self._inbox: deque[bytes] = deque()
        self._credit = window
        self._uncredited = 0  # bytes received, and not yet credited back to the sender
        self._consumed = 0  # the part of those bytes that has left the inbox
        self._result: Json | None = None
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    async def send(self, message: bytes) -> None:
        """Send a message, waiting for credit. It is dropped if the guest has already given its result."""
        while self._credit <= 0 and not self._error and not self.answered:
            await self._wait()
        if self._error:
            raise self._error
        if not self.answered:
            self._credit -= len(message) + OVERHEAD
            self.peer.write(DATA, self.number, message)

    def send_nowait(self, message: bytes) -> None:
        """Send a message if there is credit, and drop it otherwise."""
        if self._credit > 0 and not self._error:
            self._credit -= len(message) + OVERHEAD
            self.peer.write(DATA, self.number, message)

    async def receive(self) -> bytes | None:
        """Return the next message, or None after the last."""
        while not self._inbox:
            if self._result is not None:
                return None
            if self._error:
                raise self._error
            await self._wait()
        message = self._inbox.popleft()
        self._consumed += len(message) + OVERHEAD
        if self._consumed >= self._window // 4:
            self.peer.write(CREDIT, self.number, self._consumed.to_bytes(4))
            self._uncredited -= self._consumed
            self._consumed = 0
        return message

    async def result(self) -> Json:
        """Wait for the other end's result, discarding any messages before it."""
        while await self.receive() is not None:
            pass
        assert self._result is not None
        return self._result

    @property
    def answered(self) -> bool:
        """Whether the guest has sent its result. Always false at the guest's end."""
        return self._result is not None and self.peer.is_daemon

    def end(self, result: Json | None = None) -> None:
        """Send the result, which is this end's last frame."""
        self.peer.write(END, self.number, encode(result or {}))
        self.peer.flush()

    def refuse(self, refusal: Refusal) -> None:
        """Send an error in place of a result."""
        problem = {"code": refusal.code, "detail": refusal.detail, "errno": refusal.errno}
        self.peer.write(ERROR, self.number, encode(problem))

    def fail(self, error: Exception) -> None:
        """Make this end's sends and receives raise `error`. The other end is not told."""
        if not self._error:
            self._error = error
            self._changed.set()
            if self.on_failure:
                self.on_failure()

    def close(self) -> None:
        """Forget the channel. If the daemon closes it before the result, the guest cancels the call."""
        if self.peer.channels.pop(self.number, None) and self.peer.is_daemon and not self.answered:
            self.peer.write(CLOSE, self.number, b"")
        self.fail(LinkLost("the channel was closed"))

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def deliver(self, kind: int, payload: bytes) -> None:
        """Take one incoming frame. Raises ValueError if the frame breaks the protocol."""
        if kind in (END, ERROR) and (self._error or self._result is not None):
            return
        if kind == DATA:
            if self._uncredited >= self._window or len(payload) > 2 * self._window:
                raise ValueError("a message came past the window")
            self._uncredited += len(payload) + OVERHEAD
            self._inbox.append(payload)
        elif kind == CREDIT:
            self._credit = min(self._window, self._credit + int.from_bytes(payload[:4]))
        elif kind == END:
            self._result = dict(json.loads(payload))
        elif kind == ERROR:
            problem = json.loads(payload)
            code, detail = str(problem["code"])[:64], str(problem["detail"])[:2000]
            self.fail(Refusal(code, detail, str(problem.get("errno") or "")[:32] or None))
        elif kind == CLOSE:
            self.close()
        else:
            raise ValueError(f"unexpected frame kind {kind}")
        self._changed.set()

    async def _wait(self) -> None:
        self._changed.clear()
        if self.timeout is None:
            await self._changed.wait()
            return
        try:
            async with asyncio.timeout(self.timeout):
                await self._changed.wait()
        except TimeoutError:
            self.fail(Stalled(f"the guest was silent for {self.timeout} s"))


class Peer(asyncio.Protocol):
    """One end of a link. The guest passes `accept`; the daemon, which opens the channels, does not."""

    def __init__(self, accept: Callable[[Channel, Json], None] | None = None) -> None:
        self.is_daemon = accept is None
        self.channels: dict[int, Channel] = {}
        self.transport: asyncio.WriteTransport | None = None
        self.lost: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._accept = accept
        self._buffer = bytearray()
        self._outbox: list[bytes] = []
        self._last_number = 0

    def open(self, request: Json) -> Channel:
        if self.lost.done():
            raise self.lost.result()
        self._last_number += 1
        channel = Channel(self, self._last_number, request.get("window", WINDOW))
        self.channels[channel.number] = channel
        self.write(OPEN, channel.number, encode(request))
        return channel

    def write(self, kind: int, number: int, payload: bytes) -> None:
        """Queue a frame.

        All frames of one event loop iteration go out together, since every write wakes the engine's relays.
        """
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outbox += (HEADER.pack(kind, number, len(payload)), payload)

    def flush(self) -> None:
        frames, self._outbox = self._outbox, []
        if frames and self.transport and not self.transport.is_closing():
            self.transport.writelines(frames)

    def close(self, error: Exception | None = None) -> None:
        if self.lost.done():
            return
        self.lost.set_result(error or LinkLost("the link was closed"))
        for channel in self.channels.values():
            channel.fail(self.lost.result())
        if self.transport and not self.transport.is_closing():
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(LinkLost(str(exc or "the stream ended")))

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            while len(self._buffer) >= HEADER.size and not self.lost.done():
                kind, number, length = HEADER.unpack_from(self._buffer)
                if length > (MAX_MESSAGE if self.is_daemon else MAX_REQUEST):
                    raise ValueError(f"a frame of {length} bytes is too long")
                end = HEADER.size + length
                if len(self._buffer) < end or not self.admit_frame(kind, length):
                    return
                payload = bytes(memoryview(self._buffer)[HEADER.size : end])
                del self._buffer[:end]
                self._dispatch(kind, number, payload)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            self.close(LinkLost(f"the other end broke the protocol: {error}"))

    def admit_frame(self, kind: int, length: int) -> bool:
        """Decide whether to handle a frame now. If not, it waits for the next `data_received`."""
        return True

    def _dispatch(self, kind: int, number: int, payload: bytes) -> None:
        if kind == OPEN and self._accept:
            request = json.loads(payload)
            channel = self.channels[number] = Channel(self, number, request.get("window", WINDOW))
            self._accept(channel, request)
        elif number in self.channels:
            self.channels[number].deliver(kind, payload)
        elif self.is_daemon and not 0 < number <= self._last_number:
            raise ValueError(f"channel {number} was never opened")
